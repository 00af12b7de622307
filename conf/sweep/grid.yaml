# Every combination of the values given on the command line: -m model.rank=16,32,64
method: grid
space: {}            # setting: values, as on the command line, which adds to and replaces these
final: []            # overrides for the winner's refit, such as more epochs
trials: null         # the next four are for method tpe
jobs: 1              # trials handed to the launcher at once
prune: false
baseline: {}         # the groups of a first trial, which runs unless a solver is named
trial: null          # the sweep sets these two to each trial's number and name
label: null
