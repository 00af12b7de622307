# For model=sequence, which chooses it.
defaults:
  - /chain@_here_
  - _self_

name: sequence
_target_: starcast.solvers.sequence.solver.Staged
epochs: 20
patience: 8       # stop after this many epochs without a better sweep.objective
lr: 0.006
batch_size: null  # in ratings; null is 2,048, or less on small data
negatives: 256    # items drawn for each batch's softmax
horizon: 5        # each state is trained to foretell so many ratings
compile: false    # with torch.compile
optimizer: AdamW  # a class of torch.optim; the optimizer= group takes any other
options: {}       # its other arguments
