# @package _global_
# A file here is named ENV_AGENT, and sets sizes and rates for that pair alone.
agent:
  steps_per_update: 16

runner:
  total_steps: 100_000
  num_envs: 16
