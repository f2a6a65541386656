# Later entries win over earlier ones, and the command line wins over all.
defaults:
  - train_schema
  - hydra_setup
  - _self_
  - runner: default
  - metrics: default
  - preprocessing: sticky
  - buffer: uniform
  - agent: dqn
  - env: pong
  - optional tuning: ${env}_${agent}
  - search: null
  - launcher: null
  - experiment: null
  - override hydra/job_logging: none

seed: 0
device: auto # auto, cpu, cuda, cuda:N or mps
name: null # the experiment's folder under outputs/; null for a timestamp
run_dir: null # this run's own folder, in place of one under outputs/NAME
resume: null # a run folder to go on with
warm_start: null # a run folder or policy file whose weights a new run begins from
warm_start_optimizer: true # also take the optimiser's state, if the source has it
dry_run: false # check, estimate and write nothing
trust: false # let a stored run import the user's code that it names
objective: eval_score # what a search maximises; or best_score, train_score

checkpoint:
  period_minutes: 10 # between saves, besides the one at each iteration's end
  keep: 2 # checkpoints; the older is the fallback
  keep_replay: true # false drops the replay from disk when the run finishes

guards:
  strict: false # stop at the first non-finite value
  max_events: 20 # non-finite values that stop the run ...
  window_steps: 10_000 # ... if they come within this many steps

hydra:
  job:
    name: train
  help:
    template: |
      Train an agent of the DQN family.

        python train.py env=breakout                  standard DQN
        python train.py env=pong agent=fast           a small agent, made for CPUs
        python train.py -m name=test seed=0,1,2       one run for each value
        python train.py resume=RUN_FOLDER             go on with a run

      == Config groups (group=option) ==
      $APP_CONFIG_GROUPS
      == Settings (key.subkey=value) ==
      $CONFIG
      --cfg job prints the settings of any command. --hydra-help lists Hydra's flags.
