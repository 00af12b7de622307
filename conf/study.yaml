defaults:
  - command
  - _self_
  - data: demo
  - head: ordinal
  - solver: newton
  - model: neighbours

k: [5, 10, 15, 20, 25, 30]  # takes the place of model.k_users and model.k_items
folds: 10

hydra:
  help:
    app_name: starcast study
    header: "Study the neighbour hybrid over k: starcast study data=ml-100k out=RUN"
