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
        dqn report runs=outputs/NAME baselines=dopamine variants=DQN,Rainbow
        dqn report runs=outputs/NAME games=pong,breakout plot=Loss columns=1
        dqn report runs=outputs/NAME 'names=n_step=1:1-step,n_step=4:4-step'

      == Keys (key=value) ==
      ${dqn.keys:report}
