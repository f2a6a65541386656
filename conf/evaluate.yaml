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
output: null # the folder for evaluation.json and films; null for the policy's own
device: auto # auto, cpu, cuda, cuda:N or mps
workers: auto # env processes; they change no score
trust: false # let the policy file import the user's env that it names
video: false # write game-N.mp4
gif: false # write game-N.gif
panel: false # show the agent's input and Q-values beside the game
video_episodes: 1 # how many of the games are filmed, from the first
gif_seconds: 20 # a GIF shows this much of a game's start

hydra:
  job:
    name: evaluate
  help:
    template: |
      Score a policy on whole games, under the protocol that it was trained with.

        python evaluate.py checkpoint=RUN_FOLDER
        python evaluate.py checkpoint=RUN_FOLDER/best.safetensors episodes=100
        python evaluate.py checkpoint=RUN_FOLDER video=true panel=true

      == Settings (key=value) ==
      $CONFIG
