name: ordinal
_target_: starcast.models.heads.OrdinalHead
link: null  # logit, probit or cloglog; null is probit under gibbs, else logit
