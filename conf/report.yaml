defaults:
  - report_schema
  - hydra_setup
  - _self_
  - override hydra/job_logging: none

runs: null # a folder with runs at any depth, or a list of folders
output: null # null for report/ in that folder
scores: auto # across games: eval, train, or auto for eval if every run has it

hydra:
  job:
    name: report
  help:
    template: |
      Turn run folders into figures, tables and one page.

        dqn report runs=outputs/NAME

      == Settings (key=value) ==
      $CONFIG
