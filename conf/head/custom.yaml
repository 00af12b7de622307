# Your own, without a YAML file: head=custom head._target_=MODULE.CLASS +head.ARGUMENT=VALUE
_target_: ???
