# @package _global_
# DQN (Mnih et al., 2015) with the settings of Dopamine's JAX agent, but Huber loss and no padding.
agent:
  network:
    encoder: nature # nature, small, efficient, impala or mlp; vector observations get the MLP
    head: scalar # scalar, c51, qr or iqn
    hidden_units: 512
    layer_norm: false # on the dense layers
    dueling: false
    noisy: false
    normalize_input: false # by the mean and spread of the warm-up's observations
    still_gain: 1.0 # on what a stack's frames have in common; below 1, motion stands out
  target:
    rule: max # max, double or munchausen
    period_steps: 8_000
    tau: 1.0 # how far the target moves in each period: 1 copies, less is Polyak averaging
  epsilon:
    start: 1.0
    end: 0.01
    decay_steps: 250_000 # counted from the end of the warm-up
  optimizer:
    name: adam # adam, adamw, radam or rmsprop
    learning_rate: 6.25e-5
    final_learning_rate_fraction: 1.0 # reached in a straight line ...
    decay_steps: 0 # ... at this step
    eps: 1.5e-4
    max_gradient_norm: null
  loss: huber # huber, mse or half_mse
  gamma: 0.99
  n_step: 1 # steps in a return
  batch_size: 32 # transitions
  steps_per_update: 4
  life_loss_terminal: false # cut the bootstrap at a lost life, whatever the protocol says
  policy_average_updates: 1 # the stored policy averages the weights over about this many
  precision: float32 # or bfloat16, for the encoder in updates
