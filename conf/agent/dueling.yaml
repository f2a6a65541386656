# @package _global_
# Wang et al., 2016: Dueling Network Architectures for Deep Reinforcement Learning.
defaults:
  - double
  - _self_

agent:
  network:
    dueling: true
  optimizer:
    max_gradient_norm: 10
