# @package _global_
# Clicks or purchases: only the exposure model is fitted. data.columns.rating=false chooses this.
defaults:
  - override /solver: none

data:
  columns:
    rating: false
model:
  rank: 0
sweep:
  objective: val/ndcg@10
