# @package _global_
defaults:
  - override /solver: gibbs

model:
  name: factorization
  _target_: starcast.models.factorization.Factorization.of
  rank: 32
  user_bias: true
  item_bias: true
  year_bias: true
  genre_bias: true
