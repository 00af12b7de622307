# What head=auto is where there are no ratings.
name: clicks
_target_: starcast.models.heads.ClickHead
