# For model=neighbours, which chooses it.
name: newton
_target_: starcast.solvers.newton.Newton
steps: 20  # at most; it stops when it has converged
l2: 1.0    # on the weights, once
