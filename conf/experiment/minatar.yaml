# @package _global_
# Daley et al., 2025, as in github.com/brett-daley/reg-duel-q. For env=minatar with dqn or dueling.
agent:
  network:
    grid_padding: false
    layer_norm: false
    conv_layer_norm: false
    normalize_input: false
    scale_values: false
  target:
    rule: max
    period_steps: 1_000
  epsilon:
    end: 0.01
    decay_steps: 250_000
  optimizer:
    learning_rate: 2.5e-4
    final_learning_rate_fraction: 1.0
    decay_steps: 0
    eps: 3.125e-4
    max_gradient_norm: null
  loss: half_mse
  batch_size: 32
  steps_per_update: 4
  policy_average_updates: 1

runner:
  num_envs: 16
  eval_epsilon: 0.01
