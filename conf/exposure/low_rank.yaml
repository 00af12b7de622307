name: low_rank
_target_: starcast.models.low_rank.LowRank
rank: 192
shrinkage: 17.0  # of the weaker directions
damping: 0.3     # the power of its count that a user or an item is divided by
leverage: 0.8    # the most of an item's share in its own score that is corrected for
iterations: 5    # of the search for the directions
popularity: 0.4  # the weight of an item's popularity, for users with few ratings
