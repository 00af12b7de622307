# Needs the mlflow extra. All runs share one local store.
mlflow:
  _target_: lightning.pytorch.loggers.MLFlowLogger
  tracking_uri: sqlite:///${hydra:runtime.cwd}/mlflow.db
  experiment_name: starcast
