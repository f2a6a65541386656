# @package _global_
agent:
  steps_per_update: 16

runner:
  total_steps: 100_000
  num_envs: 16
