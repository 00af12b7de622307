"""The Bayesian solver: a Gibbs chain, and the compact average of its samples."""
