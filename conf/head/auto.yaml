# Ordinal on a discrete scale, Gaussian on a continuous one.
name: auto
_target_: starcast.models.heads.head_for
link: null  # as for head=ordinal
