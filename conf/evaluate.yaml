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
      Score policies on whole episodes, by default under the protocol of their training.

        python evaluate.py checkpoint=RUN_FOLDER
        python evaluate.py checkpoint=RUN_FOLDER/best.safetensors episodes=100
        python evaluate.py checkpoint=RUN_FOLDER video=true panel=true
        python evaluate.py checkpoint=outputs/NAME policy=snapshots
        python evaluate.py checkpoint=outputs/NAME preprocessing.sticky_probability=0

      == Keys (key=value) ==
      ${dqn.keys:evaluate}
