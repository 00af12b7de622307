_target_: own_models.Mlp
width: 8
