# @package _global_
# LunarLander, which needs the extra box2d.
defaults:
  - small
  - _self_

env:
  id: LunarLander-v3

agent:
  network:
    c51: {low: -200, high: 200}
  optimizer:
    decay_steps: 200_000
  gamma: 0.995 # the reward for landing is hundreds of steps away

runner:
  total_steps: 400_000
  iteration_steps: 10_000
