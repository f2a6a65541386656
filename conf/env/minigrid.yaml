# @package _global_
# MiniGrid, which needs the extra minigrid. For another task: env.id=MiniGrid-Empty-8x8-v0
defaults:
  - small
  - _self_

env:
  id: MiniGrid-DoorKey-5x5-v0
  parts: {mission: skip} # it is text

agent:
  network:
    grid_channels: [16]
    c51: {low: 0, high: 1}
  target:
    period_steps: 250
  gamma: 0.9
  batch_size: 64
  steps_per_update: 8
