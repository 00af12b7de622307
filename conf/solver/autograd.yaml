defaults:
  - /penalty@_here_
  - _self_

name: autograd
_target_: starcast.solvers.autograd.Autograd
epochs: 20
patience: 5       # stop after this many epochs without a better sweep.objective
lr: 0.02
init: 0.03        # deviation of the first factors
batch_size: null  # null is a 64th of the ratings, from 256 to 262,144
optimizer: Adam   # a class of torch.optim; the optimizer= group takes any other
options: {}       # its other arguments: +solver.options.momentum=0.9
