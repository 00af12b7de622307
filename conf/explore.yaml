defaults:
  - command
  - _self_
  - data: demo

out: null  # the folder for report.html; null makes a new one under runs/

hydra:
  help:
    app_name: starcast explore
    header: "Describe ratings in one HTML page: starcast explore data=ml-100k out=RUN"
