# The objective that solver=sgd and solver=autograd share.
l2_user: 0.03  # on the factors, once for every rating
l2_item: 0.03
l1_user: 0.0
l1_item: 0.0
l2_row: 8.0    # on the factors, once for every user and item
l2_bias: 5.0   # on every bias, once
