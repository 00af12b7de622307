# @package _global_
# The most accurate model.
defaults:
  - override /solver: gibbs

data:
  val_fraction: ${if_null:${sweep.trial},0,0.1}  # only a sweep needs validation rows
model:
  rank: auto  # follows the size and the density of the ratings, as do the sweeps
solver:
  sweeps: auto
  rated_by: 512
