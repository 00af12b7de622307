# @package _global_
# The grid long used with LIBMF on MovieLens 10M: 24 settings, 5 folds, 10 epochs.
defaults:
  - grid@sweep
  - override /solver: sgd
  - override /head: gaussian
  - _self_

folds: 5
solver:
  epochs: 10
  l2_row: 0  # LIBMF has only the costs per rating
sweep:
  space:
    model.rank: 10,20,30
    solver.lr: 0.6,1.2  # for LIBMF's rates of 0.1 and 0.2
    solver.l2_user: 0.01,0.1
    solver.l2_item: 0.01,0.1
  final:
    - solver.epochs=20

hydra:
  mode: MULTIRUN
