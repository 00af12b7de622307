defaults:
  - demo
  - _self_

name: ml-latest-small
url: https://files.grouplens.org/datasets/movielens/ml-latest-small.zip
sha256: null  # GroupLens replaces this archive from time to time
