name: neural
_target_: starcast.models.neural.Neural
width: 32
dropout: 0.5
forget: 0.02  # the share of ids hidden in training, so that unknown ones are learned
l2: 5.0       # on each embedding, once
