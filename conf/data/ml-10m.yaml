defaults:
  - demo
  - _self_

name: ml-10m
url: https://files.grouplens.org/datasets/movielens/ml-10m.zip
sha256: 813c411ccb6122564edfe752e7f80c4dcc5aa25fa94c93622f6877a7ba252862
