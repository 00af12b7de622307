defaults:
  - demo
  - _self_

name: file
