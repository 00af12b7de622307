name: low_rank
_target_: starcast.models.low_rank.LowRank
rank: 160
shrinkage: 14.0  # of the weaker directions
damping: 0.33    # the power of its count that a user or an item is divided by
leverage: 0.8    # the most of an item's share in its own score that is corrected for
iterations: 7    # of the search for the directions
popularity: 0.4  # the weight of an item's popularity, for users with few ratings
