# Ordinal on a discrete scale, Gaussian on a continuous one.
name: auto
link: null  # as for head=ordinal
