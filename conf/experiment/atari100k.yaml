# @package _global_
# The protocol and budget of the Atari 100k benchmark (Kaiser et al., 2020), for any agent.
defaults:
  - override /preprocessing: nature
  - _self_

runner:
  total_steps: 100_000
  must_learn: true
  iteration_steps: 100_000
  eval_episodes: 100
