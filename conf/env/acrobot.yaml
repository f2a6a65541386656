# @package _global_
# Acrobot, from Gymnasium's classic control.
defaults:
  - small
  - _self_

env:
  id: Acrobot-v1
