# @package _global_
defaults:
  - override /model: mlp
tags: [mine, small]
width: 4
model:
  width: ${width}
trainer:
  max_epochs: 2
