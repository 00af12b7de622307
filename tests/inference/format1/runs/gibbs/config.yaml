# Starcast settings; reuse them with `starcast train from=FILE`.
seed: 0
out: gibbs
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
  val_fraction: 0.1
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
  name: auto
  link: null
solver:
  name: gibbs
  sweeps: 20
  burn_in: 5
  sweeps_per_epoch: 5
  patience: null
  rated_by: 4
  side_features: true
  row_noise: true
  user_cutpoints: true
  user_drift: false
  item_drift: true
  moods:
  - 86400
  - 600
  - 60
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
