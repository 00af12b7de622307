_target_: own_models.ItemMeans
shrinkage: 5.0
