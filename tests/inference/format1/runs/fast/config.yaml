# Starcast settings; reuse them with `starcast train from=FILE`.
seed: 0
out: fast
resume: false
folds: null
refit: null
data:
  name: file
  path: ratings.csv
  test_path: null
  items: null
  users: null
  url: null
  sha256: null
  split: random
  test_fraction: 0.1
  val_fraction: 0
  last_n: 1
  seed: 0
  scale: null
  delimiter: null
  encoding: null
  columns:
    user: null
    item: null
    rating: null
    time: null
head:
  name: gaussian
solver:
  l2_user: 0.015
  l2_item: 0.015
  l1_user: 0.0
  l1_item: 0.0
  l2_row: 1.5
  l2_bias: 5.0
  name: sgd
  epochs: 3
  patience: null
  lr: 1.2
  init: 0.03
  kernels: auto
model:
  name: factorization
  rank: 2
  user_bias: true
  item_bias: true
  year_bias: true
  genre_bias: true
trainer:
  accelerator: cpu
  devices: 1
  num_nodes: 1
  threads: null
  progress: false
