# @package _global_
# Van Hasselt et al., 2016: Deep Reinforcement Learning with Double Q-learning.
defaults:
  - dqn
  - _self_

agent:
  target:
    rule: double
