# @package _global_
# LunarLander, which needs the extra box2d.
defaults:
  - small
  - _self_

env:
  id: LunarLander-v3

agent:
  optimizer:
    decay_steps: 300_000

runner:
  total_steps: 300_000
  iteration_steps: 50_000
