# Q(lambda) on the latest steps of every env, with no replay and no target network.
defaults:
  - uniform
  - _self_

sampling: rollout
rollout_steps: 32 # in each env; times runner.num_envs, this takes the place of capacity
trace_lambda: 0.65
