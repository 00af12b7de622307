defaults:
  - command
  - _self_
  - data: demo
  - head: auto
  - solver: autograd      # unless the model chooses another, as the factorization does
  - model: factorization
  - exposure: low_rank
  - optimizer: null
  - scheduler: null
  - trainer: default
  - callbacks: null
  - logger: tensorboard
  - metrics: null
  - sweep: grid
  - experiment: null
  - override hydra/sweeper: starcast

seed: 0          # of the model; data.seed fixes the split
resume: false    # continue from out/checkpoints/last.ckpt, if there is one
ckpt_path: null  # continue from this checkpoint, in a new folder
folds: null      # cross-validate on so many folds, then fit on all of them
refit: null      # train+val or all: fit again on more rows at the end
list_users: null # whose lists are scored, at most; null follows the number of items, and 0 is none
tags: []

sweep:
  objective: val/rmse  # any val/ metric; it also chooses the epoch that a run keeps

optimizer: {}  # for solver=autograd, in place of solver.optimizer
scheduler: {}  # likewise, in place of the linear decay
callbacks: {}
logger: {}
metrics: {}    # besides the built-in ones

hydra:
  sweep:
    dir: ${if_null:${out},${new_folder:},${out}}
    subdir: ${if_null:${sweep.trial},${hydra.job.num},${sweep.trial}}
  help:
    app_name: starcast train
    header: "Train a model. Settings are Hydra overrides: starcast train data=ml-100k model.rank=64"
