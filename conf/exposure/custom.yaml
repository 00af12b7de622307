# Your own, without a YAML file: exposure=custom exposure._target_=MODULE.CLASS +exposure.ARGUMENT=VALUE
_target_: ???
