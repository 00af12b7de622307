# Your own, without a YAML file: solver=custom solver._target_=MODULE.CLASS +solver.ARGUMENT=VALUE
_target_: ???
