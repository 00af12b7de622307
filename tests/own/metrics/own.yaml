within:
  _target_: own_models.within
  margin: 0.5
r2:
  _target_: torchmetrics.R2Score
