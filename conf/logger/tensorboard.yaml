tensorboard:
  _target_: lightning.pytorch.loggers.TensorBoardLogger
  save_dir: null  # null is inside the run's folder
  name: ""
  version: ""
  default_hp_metric: false
