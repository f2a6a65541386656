# @package _global_
# MinAtar, which needs the extra minatar. For another game: env.id=MinAtar/Seaquest-v1
defaults:
  - small
  - _self_

env:
  id: MinAtar/Breakout-v1

agent:
  optimizer:
    decay_steps: 1_000_000
  steps_per_update: 16

runner:
  total_steps: 1_000_000
  iteration_steps: 100_000
  num_envs: 32
