# @package _global_
# A good model of millions of ratings in the least time.
defaults:
  - override /solver: sgd
  - override /head: gaussian

data:
  val_fraction: ${if_null:${sweep.trial},0,0.1}  # only a sweep needs validation rows
model:
  rank: 48
solver:
  epochs: 3
  lr: 1.2
  l2_user: 0.015
  l2_item: 0.015
  l2_row: 1.5
