name: gaussian
_target_: starcast.models.heads.GaussianHead
