# @package _global_
# A small agent for CPUs, made to score soon and to go on learning. One recipe for all games.
defaults:
  - fast
  - _self_

agent:
  network:
    encoder: pooled
    head: hl_gauss
    noisy: false
    normalize_input: adaptive
    scale_values: true # on clipped rewards too, as some games outgrow the papers' support
  target:
    period_steps: 640
    # Advantage learning. Without it, states that are too highly valued can undo a long run.
    rule: munchausen
    munchausen: {temperature: 0.003, alpha: 0.7}
  optimizer:
    learning_rate: 7e-4
    final_learning_rate_fraction: 0.2
  # Long returns spread the first rewards quickly, and short ones are less biased later on.
  horizon:
    start_n_step: 8
    start_gamma: 0.95
    decay_updates: 5_000
  n_step: 3
  gamma: 0.99
  steps_per_update: 32 # an update then takes about as long as the emulator's steps beside it
  policy_average_updates: 300

buffer:
  priority_exponent: 0.8
  importance_end: 1.0
  importance_steps: 250_000

runner:
  num_envs: 32
