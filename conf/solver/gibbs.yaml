defaults:
  - /chain@_here_
  - _self_

name: gibbs
_target_: starcast.solvers.gibbs.solver.Gibbs
patience: null  # stop after this many epochs without a better sweep.objective
