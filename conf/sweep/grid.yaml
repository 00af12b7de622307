# Every combination of the values given on the command line: -m model.rank=16,32,64
method: grid
objective: val/rmse  # or val/mae, val/nll, val/rps, val/ece, val/fcp
space: {}            # setting: values, as on the command line, which adds to and replaces these
final: []            # overrides for the winner's refit, such as more epochs
trials: null         # the next three are for method tpe
jobs: 1              # trials handed to the launcher at once
prune: false
trial: null          # the sweep sets this to each trial's number
