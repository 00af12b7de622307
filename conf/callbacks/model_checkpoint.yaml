model_checkpoint:
  _target_: lightning.pytorch.callbacks.ModelCheckpoint
  dirpath: null  # null is checkpoints/model_checkpoint in the run's folder
  monitor: val/rmse
  save_top_k: 3
