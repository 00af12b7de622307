# The Gibbs chain of solver=gibbs and solver=sequence.
sweeps: 150           # passes over the ratings, burn-in included; both are rounded up to whole epochs
burn_in: 20
sweeps_per_epoch: 10

rated_by: 256         # at most so many implicit features (who rated what) in the prior means
side_features: true   # years, genres and user attributes in the prior means
row_noise: true       # a noise level for each user and each item
user_cutpoints: true
user_drift: false     # these three only apply where the ratings have times
item_drift: true
moods: [86400, 600, 60]  # a user's bias in each time window of so many seconds

kernels: auto         # auto, numba, triton or torch
