# @package _global_
defaults:
  - override /solver: sequence

data:
  split: last
refit: train+val  # the latest ratings tell the most
sweep:
  objective: val/ndcg@10

model:
  name: sequence
  _target_: starcast.models.sequence.Sequence.of
  rank: 32  # these five are the factorization's
  user_bias: true
  item_bias: true
  year_bias: true
  genre_bias: true
  width: 64
  layers: 2
  heads: 2
  length: 64  # the latest ratings that the transformer reads
  dropout: 0.2
