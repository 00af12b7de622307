# What every command that takes overrides shares.
defaults:
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none

out: null  # the folder for the results; null is hydra.run.dir, a new one under runs/

hydra:
  output_subdir: null
  job:
    chdir: false
    config:
      override_dirname:
        exclude_keys: [out, resume, sweep.trial, sweep.label]
  run:
    dir: ${if_null:${out},${new_folder:},${out}}
