defaults:
  - command
  - _self_
  - data: demo

penalty: null  # of the ridge effects; null picks from 1 to 10 on the validation rows
hybrid: false  # also train and score model=neighbours
runs: []       # trained runs to score on the same test rows

hydra:
  help:
    app_name: starcast baselines
    header: "Score a ladder of simple models: starcast baselines data=ml-100k out=RUN"
