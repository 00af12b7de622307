_target_: own_models.Huber
delta: 0.5
