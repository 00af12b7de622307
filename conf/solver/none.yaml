# For experiment=clicks, which chooses it.
name: none
_target_: starcast.solvers.idle.Idle
