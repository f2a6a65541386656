# @package _global_
# Acrobot, from Gymnasium's classic control.
defaults:
  - small
  - _self_

env:
  id: Acrobot-v1

agent:
  network:
    c51: {low: -100, high: 0}

runner:
  total_steps: 100_000
