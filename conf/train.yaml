defaults:
  - command
  - _self_
  - data: demo
  - head: auto
  - solver: gibbs
  - model: factorization  # after the solver, which it may choose
  - trainer: default
  - sweep: grid
  - experiment: null
  - override hydra/sweeper: null

seed: 0        # of the model; data.seed fixes the split
out: null      # the run's folder; null makes a new one under runs/
resume: false  # continue from out/checkpoints/last.ckpt, if there is one
folds: null    # cross-validate on so many folds, then fit on all of them
refit: null    # train+val or all: fit again on more rows at the end

hydra:
  sweep:
    dir: ${out}
    subdir: ${sweep.trial}
  sweeper:
    _target_: hydra_plugins.starcast_sweeper.StarcastSweeper
  help:
    app_name: starcast train
    header: "Train a model. Settings are Hydra overrides: starcast train data=ml-100k model.rank=64"
