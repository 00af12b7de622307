defaults:
  - /penalty@_here_
  - _self_

name: sgd
_target_: starcast.solvers.sgd.Sgd
epochs: 20
patience: null  # stop after this many epochs without a better sweep.objective
lr: 0.6
init: 0.03      # deviation of the first factors
kernels: auto   # auto, numba, triton or torch
