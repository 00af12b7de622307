defaults:
  - demo
  - _self_

name: ml-20m
url: https://files.grouplens.org/datasets/movielens/ml-20m.zip
sha256: 96f243c338a8665f6bcc89c53edf6ee39162a846940de6b7c8c48aeada765ff3
