defaults:
  - play_schema
  - hydra_setup
  - _self_
  - override hydra/job_logging: none

hydra:
  job:
    name: play
  help:
    template: |
      Watch a policy play in your browser, with its Q-values, or play yourself.

        dqn play                                          shows the agents that come trained
        dqn play checkpoint=RUN_FOLDER                    follows the run while it trains
        dqn play checkpoint=RUN_FOLDER/best.safetensors
        dqn play env=mountaincar record=car/mine-v0       records your own play

      == Keys (key=value) ==
      ${dqn.keys:play}
