# @package _global_
# CartPole, with a smaller network and shorter schedules. The algorithm stays the agent's.
env:
  id: CartPole-v1

preprocessing:
  # CartPole's rewards are all 1, so clipping changes none, and it turns on the divergence guard.
  clip_rewards: ${dqn.is_atari:${env.id},CartPole-v1}

agent:
  network:
    encoder: mlp
    padding: valid
    hidden_units: 128
    layer_norm: true
    normalize_input: true
    c51: {low: 0, high: 100}
    quantiles: 32
    iqn: {samples: 8, target_samples: 8, acting_samples: 8}
  target:
    period_steps: 256
  epsilon:
    end: 0.05
    schedule: linear
    decay_steps: 8_000
  optimizer:
    learning_rate: 1e-3
    final_learning_rate_fraction: 0.1
    decay_steps: 60_000
    eps: 1e-6
    max_gradient_norm: 10
  augmentation: {shift_pixels: 0, intensity: 0}
  gamma: 0.99
  batch_size: 128
  steps_per_update: 4
  policy_average_updates: 200

buffer:
  capacity: 100_000

runner:
  total_steps: 30_000
  warmup_steps: 1_000
  iteration_steps: 10_000
  num_envs: 4
  eval_episodes: 5
