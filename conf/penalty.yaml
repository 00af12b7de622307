# The objective that solver=sgd and solver=autograd share.
l2_user: 0.06  # on the factors, once for every rating
l2_item: 0.06
l1_user: 0.0
l1_item: 0.0
l2_bias: 5.0   # on every bias, once
