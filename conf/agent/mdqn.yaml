# @package _global_
# Vieillard et al., 2020: Munchausen Reinforcement Learning.
defaults:
  - dqn
  - _self_

agent:
  target:
    rule: munchausen
    munchausen: {temperature: 0.03, alpha: 0.9, lowest: -1}
  optimizer:
    learning_rate: 5e-5
    eps: 3.125e-4
