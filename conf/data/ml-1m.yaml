defaults:
  - demo
  - _self_

name: ml-1m
url: https://files.grouplens.org/datasets/movielens/ml-1m.zip
sha256: a6898adb50b9ca05aa231689da44c217cb524e7ebd39d264c56e2832f2c54e20
