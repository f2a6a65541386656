# @package _global_
# A small agent for CPUs, with a finer feature map than fast. One recipe for all games.
defaults:
  - fast
  - _self_

agent:
  network:
    encoder: medium
    head: hl_gauss
    noisy: false
  optimizer:
    learning_rate: 5e-4
  # Long returns spread the first rewards quickly, and short ones are less biased later on.
  horizon:
    start_n_step: 8
    start_gamma: 0.97
    decay_updates: 10_000
  n_step: 2
  gamma: 0.99

buffer:
  importance_end: 1.0
  importance_steps: 250_000
