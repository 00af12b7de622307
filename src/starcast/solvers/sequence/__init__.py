"""Training `model=sequence`: the factorization first, then the transformer."""
