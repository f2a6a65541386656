# @package _global_
# A small agent, made for CPUs. One recipe for all games.
defaults:
  - dqn
  - override /buffer: prioritized
  - _self_

agent:
  network:
    encoder: small
    hidden_units: 256
    layer_norm: true
    head: c51
    noisy: true
    noise_sigma: 0.1
    dueling: true
    shared_hidden: true
    normalize_input: true
    still_gain: 0.25
  target:
    period_steps: 800
  epsilon:
    decay_steps: 20_000
    with_noise: true
  optimizer:
    learning_rate: 1e-3
    final_learning_rate_fraction: 0.25
    decay_steps: 1_000_000
    eps: 1e-6
    max_gradient_norm: 10
  gamma: 0.98
  n_step: 4
  batch_size: 64
  steps_per_update: 16
  life_loss_terminal: true
  policy_average_updates: 400

buffer:
  capacity: 300_000
  importance_end: 0.4

runner:
  total_steps: 2_000_000
  warmup_steps: 5_000
  iteration_steps: 100_000
  num_envs: 16
  eval_episodes: 3
