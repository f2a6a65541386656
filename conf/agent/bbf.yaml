# @package _global_
# Schwarzer et al., 2023: Bigger, Better, Faster: Human-level Atari with Human-level Efficiency.
defaults:
  - sr_spr
  - _self_

agent:
  network:
    encoder: impala
    impala: {width: 4}
    padding: valid # Impala always pads
    hidden_units: 2_048
  optimizer:
    name: adamw
    weight_decay: 0.1
    decay_vectors: false
  horizon:
    start_n_step: 10
    start_gamma: 0.97
    decay_updates: 10_000
  reset:
    keep: 0.5
    last_update: 120_000 # a whole period is left after it, in a run of 100,000 steps
  n_step: 3
  gamma: 0.997
  steps_per_update: 0.5

buffer:
  capacity: 200_000
