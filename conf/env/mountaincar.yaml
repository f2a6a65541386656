# @package _global_
# MountainCar, from Gymnasium's classic control.
defaults:
  - small
  - _self_

env:
  id: MountainCar-v0

agent:
  network:
    c51: {low: -100, high: 0}
