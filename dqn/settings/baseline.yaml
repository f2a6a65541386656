# For each key that decides what is learned: the value that gives the behaviour from before the key
# existed. Stored settings that lack a key get it, and a run's identity hashes its departures from
# these. So add a value with each new key, and never change one. The fields' defaults are free.
seed: 0
warm_start: null
warm_start_optimizer: true
dataset: null
demonstrations: null
data: {held_out: null, pretrain_updates: 5000, share: 0.25, fingerprint: null}
env:
  id: pong
  kwargs: {}
  wrappers: []
  mode: null
  difficulty: null
  observation: auto
  parts: {}
  channels: auto
  stack: null
  action_mask: null
  spaces: null
preprocessing:
  frame_skip: 4
  max_pool: true
  grayscale: true
  crop: {top: 0, bottom: null, left: 0, right: null}
  size: 84
  interpolation: area
  frame_stack: 4
  stack_padding: repeat
  noop_min_frames: 0
  noop_max_frames: 0
  fire_on_life_start: false
  sticky_probability: 0.25
  full_action_set: false
  max_episode_frames: 108000
  life_loss_terminal: false
  clip_rewards: true
buffer:
  sampling: uniform
  sampling_options: {}
  capacity: 1000000
  prefetch: false
  priority_exponent: 0.5
  importance_start: 0.4
  importance_end: 1.0
  importance_steps: 10000000
  rollout_steps: 32
  trace_lambda: 0.65
agent:
  network:
    encoder: nature
    encoder_options: {}
    impala: {width: 1, spectral_norm: false, pool_size: null}
    grid_channels: [32, 32]
    grid_padding: true
    padding: valid
    conv_layer_norm: false
    memory: null
    memory_options: {}
    memory_units: null
    memory_skip: true
    memory_reads_action: true
    memory_reads_reward: false
    head: scalar
    head_options: {}
    c51: {atoms: 51, low: -10.0, high: 10.0}
    hl_gauss_sigma: 0.75
    quantiles: 200
    iqn: {samples: 64, target_samples: 64, acting_samples: 32, cosines: 64}
    kappa: 1.0
    bcq_threshold: 0.3
    hidden_units: 512
    layer_norm: false
    dueling: false
    shared_hidden: false
    dueling_penalty: 0.0
    noisy: false
    noise_sigma: 0.5
    initialization: uniform
    normalize_input: false
    scale_values: false
    normalize_features: false
    still_gain: 1.0
  unroll: {sequences: 8, steps: 64, burn_in: 16, stored_state: true, max_share: 0.9}
  target:
    rule: max
    options: {}
    munchausen: {temperature: 0.03, alpha: 0.9, lowest: -1.0, online_bonus: false}
    period_steps: 8000
    period_updates: null
    acts: false
    tau: 1.0
  exploration:
    rule: epsilon_greedy
    options: {}
    longest_hold: 100
    temperature: 0.1
    largest_epsilon: 0.4
    alpha: 7.0
  epsilon:
    start: 1.0
    end: 0.01
    decay_steps: 250000
    schedule: linear
    waits_for_reward: false
    off_step: null
    with_noise: false
  optimizer:
    name: adam
    options: {}
    learning_rate: 6.25e-05
    final_learning_rate_fraction: 1.0
    decay_steps: 0
    schedule: linear
    ramp_updates: 0
    eps: 0.00015
    weight_decay: 0.01
    decay_vectors: true
    max_gradient_norm: null
  augmentation: {shift_pixels: 0, intensity: 0.0}
  rewards:
    life_penalty: {weight: 0.0, final_weight: null, decay_steps: 0, schedule: linear}
    shaping:
      weight: 1.0
      final_weight: null
      decay_steps: 0
      schedule: linear
      potential: null
      options: {}
    custom: {}
  horizon: {start_n_step: null, start_gamma: null, decay_updates: 10000}
  reset: {period_updates: 0, keep: 0.5, last_update: null}
  redo: {period_updates: 0, threshold: 0.1, samples: 64}
  loss_terms: {}
  loss: huber
  gamma: 0.99
  n_step: 1
  batch_size: 32
  steps_per_update: 4.0
  life_loss_terminal: false
  policy_average_updates: 1
  precision: float32
runner: {warmup_steps: 20000, num_envs: 4}
callbacks: {}
objects: {}
