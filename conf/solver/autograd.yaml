defaults:
  - /penalty@_here_
  - _self_

name: autograd
epochs: 20
patience: 5       # stop after this many epochs without a better sweep.objective
lr: 0.02
init: 0.03        # deviation of the first factors
batch_size: null  # null is a 64th of the ratings, from 256 to 262,144
optimizer: Adam   # a class of torch.optim
options: {}       # its other arguments: +solver.options.momentum=0.9
