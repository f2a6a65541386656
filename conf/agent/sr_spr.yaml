# @package _global_
# D'Oro et al., 2023: Sample-Efficient Reinforcement Learning by Breaking the Replay Ratio Barrier.
defaults:
  - spr
  - _self_

agent:
  network:
    hidden_units: 512
    shared_hidden: true
    noisy: false
    padding: same
    initialization: xavier
  target:
    tau: 0.005
    acts: true
  optimizer:
    max_gradient_norm: null
  loss_terms:
    spr:
      options: {batch_norm: false}
  reset:
    period_updates: 40_000
    keep: 0.8
    last_update: 720_000 # a whole period is left after it, in a run of 100,000 steps
  steps_per_update: 0.125
