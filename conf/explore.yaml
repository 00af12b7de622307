defaults:
  - command
  - _self_
  - data: demo

hydra:
  help:
    app_name: starcast explore
    header: "Describe ratings in one HTML page: starcast explore data=ml-100k out=RUN"
