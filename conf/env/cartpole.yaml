# @package _global_
# CartPole, from Gymnasium's classic control.
defaults:
  - small
  - _self_

env:
  id: CartPole-v1
