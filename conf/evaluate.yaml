defaults:
  - evaluate_schema
  - hydra_setup
  - _self_
  - override hydra/job_logging: none

checkpoint: null # a run folder, for its latest policy, or a policy file
episodes: 30 # whole games
seed: 0
epsilon: 0.001
fire_on_life_start: false # press FIRE for the policy; recorded with the score
output: null # the folder for evaluation.json; null for the policy's own
device: auto # auto, cpu, cuda, cuda:N or mps
workers: auto # env processes; they change no score
trust: false # let the policy file import the user's env that it names

hydra:
  job:
    name: evaluate
  help:
    template: |
      Score a policy on whole games, under the protocol that it was trained with.

        python evaluate.py checkpoint=RUN_FOLDER
        python evaluate.py checkpoint=RUN_FOLDER/best.safetensors episodes=100

      == Settings (key=value) ==
      $CONFIG
