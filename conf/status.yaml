defaults:
  - status_schema
  - hydra_setup
  - _self_
  - override hydra/job_logging: none

runs: outputs # a folder with runs at any depth, or a list of folders

hydra:
  job:
    name: status
  help:
    template: |
      Show how each run stands.

        dqn status runs=outputs/NAME

      == Settings (key=value) ==
      $CONFIG
