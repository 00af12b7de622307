# @package _global_
# A good model of millions of ratings in the least time.
defaults:
  - override /solver: sgd
  - override /head: gaussian

data:
  val_fraction: ${under_multirun:0.1,0}
model:
  rank: 48
solver:
  epochs: 5
  l2_user: 0.03
  l2_item: 0.03
