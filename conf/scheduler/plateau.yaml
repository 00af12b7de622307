_target_: torch.optim.lr_scheduler.ReduceLROnPlateau
monitor: val/rmse
factor: 0.3
patience: 1
