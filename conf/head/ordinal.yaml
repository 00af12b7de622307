name: ordinal
link: null  # logit, probit or cloglog; null is probit under gibbs, else logit
