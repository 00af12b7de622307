# @package _global_
defaults:
  - override /solver: newton

model:
  name: neighbours
  _target_: starcast.models.neighbours.Neighbours.of
  k_users: 30      # nearest raters of the item, for each of two proximities
  k_items: 30      # nearest items that the user rated, likewise
  centred: true    # centred, similarity-weighted regressors instead of raw ratings
  shrinkage: 100.0 # a Pearson correlation over n ratings counts n / (n + shrinkage)
  user_attributes: false
