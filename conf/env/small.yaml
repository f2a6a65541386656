# @package _global_
# For a small env of your own: env=small env.id=my_module:MyEnv-v0
# It sets a small network and short schedules. The algorithm stays the agent's.
env:
  id: "" # required
  kwargs: {}

agent:
  network:
    padding: valid
    hidden_units: 128
    layer_norm: true
    normalize_input: true
    still_gain: 1.0
    quantiles: 32
    iqn: {samples: 8, target_samples: 8, acting_samples: 8}
  target:
    period_steps: 500
  epsilon:
    end: 0.05
    schedule: linear
    decay_steps: 20_000
  optimizer:
    learning_rate: 1e-3
    final_learning_rate_fraction: 0.1
    decay_steps: 200_000
    eps: 1e-6
    max_gradient_norm: 10
  augmentation: {shift_pixels: 0, intensity: 0}
  gamma: 0.99
  batch_size: 128
  steps_per_update: 8
  policy_average_updates: 200

buffer:
  capacity: 100_000

runner:
  total_steps: 200_000
  warmup_steps: 2_000
  iteration_steps: 10_000
  num_envs: 8
  eval_episodes: 10
