early_stopping:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: val/rmse
  patience: 3
  min_delta: 0.0
