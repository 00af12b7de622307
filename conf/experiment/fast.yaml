# @package _global_
# A good model in the least time.
defaults:
  - override /solver: sgd
  - override /head: gaussian

data:
  val_fraction: ${if_null:${sweep.trial},0,0.1}  # only a sweep needs validation rows
list_users: 0
exposure:
  rank: 64
  iterations: 3
model:
  rank: 48
solver:
  lr: 1.2
  epochs: auto  # these follow the size and the density of the ratings
  l2_user: auto
  l2_item: auto
  l2_row: auto
  l2_bias: auto
