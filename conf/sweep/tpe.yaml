# @package _global_
# A search by Optuna's tree-structured Parzen estimator. It assumes nothing of the scale.
defaults:
  - grid@sweep
  - override /solver: sgd
  - override /head: gaussian
  - _self_

sweep:
  method: tpe
  trials: 50
  prune: true
  baseline:
    solver: gibbs
    head: auto
  space: ${oc.select:sweep.spaces.${oc.select:model.name,own}.${oc.select:solver.name,own},${sweep.spaces.other}}
  spaces:
    factorization:
      sgd:
        model.rank: choice(16, 32, 64, 128)
        solver.lr: tag(log, interval(0.15, 1.5))
        solver.init: tag(log, interval(0.003, 0.1))
        solver.l2_user: tag(log, interval(0.005, 0.15))
        solver.l2_item: tag(log, interval(0.005, 0.15))
        solver.l2_row: tag(log, interval(0.5, 30))
        solver.l2_bias: tag(log, interval(0.5, 30))
      autograd:
        model.rank: choice(16, 32, 64, 128)
        solver.lr: tag(log, interval(0.002, 0.05))
        solver.l2_user: tag(log, interval(0.005, 0.15))
        solver.l2_item: tag(log, interval(0.005, 0.15))
        solver.l2_row: tag(log, interval(0.5, 30))
      gibbs:
        model.rank: range(8, 129, 8)
        solver.rated_by: choice(64, 128, 256, 512)
    neighbours:
      newton:
        model.shrinkage: tag(log, interval(10, 1000))
    sequence:
      sequence:
        model.dropout: interval(0.05, 0.5)
        solver.lr: tag(log, interval(0.002, 0.015))
    other:
      solver.lr: tag(log, interval(0.001, 0.05))

hydra:
  mode: MULTIRUN
