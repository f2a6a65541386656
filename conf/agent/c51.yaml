# @package _global_
# Bellemare et al., 2017: A Distributional Perspective on Reinforcement Learning.
defaults:
  - dqn
  - _self_

agent:
  network:
    head: c51
    c51: {atoms: 51}
  optimizer:
    learning_rate: 2.5e-4
    eps: 3.125e-4
