defaults:
  - demo
  - _self_

name: ml-32m
url: https://files.grouplens.org/datasets/movielens/ml-32m.zip
sha256: e4a68655d7386b8f95f2f2424b2ff975dfdd15ffd59e0d864a14dca43e99d6ee
