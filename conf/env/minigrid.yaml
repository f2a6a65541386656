# @package _global_
# MiniGrid, which needs the extra minigrid. For another task: env.id=MiniGrid-Empty-8x8-v0
defaults:
  - small
  - _self_

env:
  id: MiniGrid-DoorKey-5x5-v0
  parts: {mission: skip} # it is text

runner:
  warmup_steps: 10_000 # random play needs that long to reach the goal a few times
