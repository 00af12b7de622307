name: popularity
_target_: starcast.models.exposure.Popularity
