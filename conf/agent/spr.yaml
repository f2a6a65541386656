# @package _global_
# Schwarzer et al., 2021: Data-Efficient Reinforcement Learning with Self-Predictive Representations.
defaults:
  - rainbow
  - _self_

agent:
  network:
    hidden_units: 256
    noise_sigma: 0.5
    normalize_features: true
  target:
    period_updates: 1
  epsilon:
    end: 0.0
    decay_steps: 2_001
    with_noise: true
  optimizer:
    learning_rate: 1e-4
    eps: 1.5e-4
  augmentation:
    shift_pixels: 4
    intensity: 0.05
  loss_terms:
    spr: {part: spr, options: {jumps: 5}, weight: 5}
  n_step: 10
  steps_per_update: 0.5

buffer:
  importance_steps: 100_000

runner:
  total_steps: 100_000
  warmup_steps: 2_000
  iteration_steps: 10_000
  num_envs: 1
