defaults:
  - status_schema
  - hydra_setup
  - _self_
  - override hydra/job_logging: none

hydra:
  job:
    name: status
  help:
    template: |
      Show how each run stands.

        dqn status runs=outputs/NAME

      == Keys (key=value) ==
      ${dqn.keys:status}
