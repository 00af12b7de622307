_target_: torch.optim.lr_scheduler.CosineAnnealingLR
interval: step  # or epoch
T_max: null     # null is the length of the fit
