# @package _global_
# Any agent, cut down to learn within minutes on a CPU. Its head, target rule, n-step returns,
# noise, augmentation, optimiser and kind of buffer stay its own.
agent:
  network:
    encoder: small
    hidden_units: 256
    layer_norm: true
    quantiles: 32
    iqn: {samples: 8, target_samples: 8, acting_samples: 8}
    normalize_input: true
    still_gain: 0.25
  target:
    period_steps: 400
  epsilon:
    schedule: linear
    end: 0.01
    decay_steps: 15_000
  optimizer:
    learning_rate: 1e-3
    eps: 1e-6
  gamma: 0.97
  batch_size: 64
  steps_per_update: 16
  life_loss_terminal: true
  policy_average_updates: 200

buffer:
  capacity: 100_000
  importance_steps: 60_000

runner:
  total_steps: 60_000
  warmup_steps: 4_000
  iteration_steps: 60_000
  num_envs: 16
  eval_episodes: 0
