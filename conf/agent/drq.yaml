# @package _global_
# Kostrikov et al., 2021: Image Augmentation Is All You Need. The epsilons are DrQ(eps)'s.
defaults:
  - dqn
  - _self_

agent:
  network:
    dueling: true
  target:
    rule: double
    period_steps: 1
  epsilon:
    decay_steps: 5_000
  optimizer:
    learning_rate: 1e-4
    eps: 1.5e-4
  augmentation:
    shift_pixels: 4
    intensity: 0.05
  n_step: 10
  steps_per_update: 1

runner:
  total_steps: 100_000
  warmup_steps: 1_600
  iteration_steps: 10_000
  num_envs: 1
