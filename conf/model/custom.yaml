# Your own, without a YAML file: model=custom model._target_=MODULE.CLASS +model.ARGUMENT=VALUE
_target_: ???
