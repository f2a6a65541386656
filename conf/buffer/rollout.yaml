# Q(lambda) on the latest steps of every env, with no replay and no target network.
defaults:
  - uniform
  - _self_

sampling: rollout
rollout_steps: 32
trace_lambda: 0.65
