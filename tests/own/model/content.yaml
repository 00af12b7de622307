_target_: own_models.Content
