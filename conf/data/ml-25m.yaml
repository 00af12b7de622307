defaults:
  - demo
  - _self_

name: ml-25m
url: https://files.grouplens.org/datasets/movielens/ml-25m.zip
sha256: 8b21cfb7eb1706b4ec0aac894368d90acf26ebdfb6aced3ebd4ad5bd1eb9c6aa
