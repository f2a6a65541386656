# @package _global_
# Gallici et al., 2025: Simplifying Deep Temporal Difference Learning.
defaults:
  - dqn
  - override /buffer: rollout
  - _self_

agent:
  network:
    layer_norm: true
    conv_layer_norm: true
    initialization: he
  epsilon:
    end: 0.001
    decay_steps: 5_000_000
  optimizer:
    name: radam
    learning_rate: 2.5e-4
    eps: 1e-8
    max_gradient_norm: 10
  loss: half_mse
  batch_size: 128
  steps_per_update: 64 # so each rollout of 4,096 steps is gone through twice
  life_loss_terminal: true

runner:
  total_steps: 50_000_000
  warmup_steps: 0
  iteration_steps: 250_000
  num_envs: 128
