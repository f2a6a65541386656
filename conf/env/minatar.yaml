# @package _global_
# MinAtar, which needs the extra minatar. For another game: env.id=MinAtar/Seaquest-v1
defaults:
  - small
  - _self_

env:
  id: MinAtar/Breakout-v1

agent:
  network:
    grid_channels: [16]
    c51: {low: 0, high: 30}
  target:
    period_steps: 1_000
  epsilon:
    end: 0.02
    decay_steps: 50_000
  optimizer:
    decay_steps: 1_000_000
  batch_size: 64
  steps_per_update: 16

runner:
  total_steps: 1_000_000
  warmup_steps: 5_000
  iteration_steps: 25_000
  num_envs: 16
