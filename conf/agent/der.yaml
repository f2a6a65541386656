# @package _global_
# Data-efficient Rainbow.
# Van Hasselt et al., 2019: When to Use Parametric Models in Reinforcement Learning?
defaults:
  - rainbow
  - _self_

agent:
  network:
    encoder: efficient
    hidden_units: 256
  target:
    period_steps: 2_000
  epsilon:
    decay_steps: 2_000 # only without the noisy layers
  optimizer:
    learning_rate: 1e-4
    eps: 1.5e-4
  n_step: 20
  steps_per_update: 1

buffer:
  importance_steps: 100_000

runner:
  total_steps: 100_000
  warmup_steps: 1_600
  iteration_steps: 10_000
  num_envs: 1
