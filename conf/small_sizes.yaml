# @package _global_
# The sizes and rates of any agent on a small env. Its head, target rule and buffer stay its own.
agent:
  network:
    padding: valid
    hidden_units: 128
    grid_channels: [16]
    layer_norm: true
    conv_layer_norm: true # without it, a grid's features can fade while no reward comes
    normalize_input: adaptive
    still_gain: 1.0
    quantiles: 32
    iqn: {samples: 8, target_samples: 8, acting_samples: 8}
  target:
    # Each copy carries a value back by n steps, and a short run needs it to travel far.
    period_steps: ${dqn.product:64,${agent.n_step}}
  epsilon:
    schedule: linear
    decay_steps: 25_000
  optimizer:
    learning_rate: 1e-3
    final_learning_rate_fraction: 0.05
    decay_steps: 100_000
    eps: 1e-8
    max_gradient_norm: 10
  augmentation: {shift_pixels: 0, intensity: 0}
  gamma: 0.99
  batch_size: 64
  unroll: {sequences: 8}
  steps_per_update: 8
  policy_average_updates: 200

buffer:
  capacity: 100_000

runner:
  total_steps: 100_000
  warmup_steps: 1_000
  iteration_steps: 10_000
  num_envs: 16
  eval_episodes: 5
