# @package _global_
# The most accurate model.
defaults:
  - override /solver: gibbs

data:
  val_fraction: ${if_null:${sweep.trial},0,0.1}  # only a sweep needs validation rows
model:
  rank: 64
solver:
  sweeps: 250
  rated_by: 512
