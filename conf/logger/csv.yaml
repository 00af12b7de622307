csv:
  _target_: lightning.pytorch.loggers.CSVLogger
  save_dir: null  # null is inside the run's folder
  name: ""
