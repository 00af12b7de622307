"""Scorers and heads as plain PyTorch modules: the specification that kernels follow."""
