_target_: torch.optim.SGD
lr: 0.5
momentum: 0.9
nesterov: true
