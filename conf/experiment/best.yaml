# @package _global_
# The most accurate model.
defaults:
  - override /solver: gibbs

data:
  val_fraction: ${under_multirun:0.1,0}
model:
  rank: 64
solver:
  sweeps: 250
  rated_by: 512
