defaults:
  - report_schema
  - hydra_setup
  - _self_
  - override hydra/job_logging: none

hydra:
  job:
    name: report
  help:
    template: |
      Turn run folders into figures, tables and one page.

        dqn report runs=outputs/NAME

      == Keys (key=value) ==
      ${dqn.keys:report}
