# @package _global_
# For a small env of your own: env=small env.id=my_module:MyEnv-v0
# An agent that you name gets a small network and short schedules.
defaults:
  - gym
  - /small_sizes
