defaults:
  - command
  - _self_
  - data: demo
  - head: ordinal
  - solver: newton
  - model: neighbours

out: null                   # the folder for the tables and plots; null makes a new one under runs/
k: [5, 10, 15, 20, 25, 30]  # takes the place of model.k_users and model.k_items
folds: 10

hydra:
  help:
    app_name: starcast study
    header: "Study the neighbour hybrid over k: starcast study data=ml-100k out=RUN"
