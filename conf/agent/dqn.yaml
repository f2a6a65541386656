# @package _global_
# DQN (Mnih et al., 2015) as in Dopamine's JAX agent, but Huber loss, a smaller eps and no padding.
agent:
  network:
    encoder: nature
    head: scalar
    hidden_units: 512
    layer_norm: false
    dueling: false
    noisy: false
    normalize_input: false
    still_gain: 1.0
    # Clipping gives rewards a unit. Without it, the scale and any support follow the returns.
    scale_values: ${dqn.if:${preprocessing.clip_rewards},false,true}
    c51:
      low: ${dqn.if:${agent.network.scale_values},null,-10}
      high: ${dqn.if:${agent.network.scale_values},null,10}
  target:
    rule: max
    period_steps: 8_000
    tau: 1.0
  epsilon:
    start: 1.0
    end: 0.01
    decay_steps: 250_000
  optimizer:
    name: adam
    learning_rate: 6.25e-5
    final_learning_rate_fraction: 1.0
    decay_steps: 0
    # Below the dense layer's gradients, about 2e-6 under Huber loss. A larger eps holds it still.
    eps: 1e-6
    max_gradient_norm: null
  loss: huber
  gamma: 0.99
  n_step: 1
  batch_size: 32
  steps_per_update: 4
  life_loss_terminal: false
  policy_average_updates: 1
  precision: float32
