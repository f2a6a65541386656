# @package _global_
# Dabney et al., 2018: Implicit Quantile Networks for Distributional Reinforcement Learning.
defaults:
  - dqn
  - _self_

agent:
  network:
    head: iqn
    iqn: {samples: 64, target_samples: 64, acting_samples: 32, cosines: 64}
  target:
    period_steps: 10_000
  epsilon:
    decay_steps: 1_000_000
  optimizer:
    learning_rate: 5e-5
    eps: 3.125e-4
