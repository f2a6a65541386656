# @package _global_
# Dabney et al., 2018: Distributional Reinforcement Learning with Quantile Regression.
defaults:
  - dqn
  - _self_

agent:
  network:
    head: qr
    quantiles: 200
  target:
    period_steps: 10_000
  epsilon:
    decay_steps: 1_000_000
  optimizer:
    learning_rate: 5e-5
    eps: 3.125e-4
    max_gradient_norm: 10

runner:
  warmup_steps: 50_000
