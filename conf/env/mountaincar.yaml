# @package _global_
# MountainCar, from Gymnasium's classic control.
defaults:
  - small
  - _self_

env:
  id: MountainCar-v0

agent:
  epsilon:
    decay_steps: 50_000
  optimizer:
    decay_steps: 200_000

runner:
  total_steps: 200_000
