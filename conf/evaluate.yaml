defaults:
  - evaluate_schema
  - hydra_setup
  - _self_
  - override hydra/job_logging: none

hydra:
  job:
    name: evaluate
  help:
    template: |
      Score a policy on whole episodes, under the protocol that it was trained with.

        python evaluate.py checkpoint=RUN_FOLDER
        python evaluate.py checkpoint=RUN_FOLDER/best.safetensors episodes=100
        python evaluate.py checkpoint=RUN_FOLDER video=true panel=true

      == Keys (key=value) ==
      ${dqn.keys:evaluate}
