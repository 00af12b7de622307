defaults:
  - demo
  - _self_

name: ml-100k
url: https://files.grouplens.org/datasets/movielens/ml-100k.zip
sha256: 50d2a982c66986937beb9ffb3aa76efe955bf3d5c6b761f4e3a7cd717c6a3229
