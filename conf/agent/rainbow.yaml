# @package _global_
# Hessel et al., 2018: Rainbow: Combining Improvements in Deep Reinforcement Learning.
defaults:
  - dqn
  - override /buffer: prioritized
  - _self_

agent:
  network:
    head: c51
    dueling: true
    noisy: true # without it, the epsilon schedule takes over
    noise_sigma: 0.1
  target:
    rule: double
  optimizer:
    eps: 1.5625e-4
    max_gradient_norm: 10
  n_step: 3
