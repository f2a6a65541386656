# @package _global_
# Dopamine's JAX DQN (Castro et al., 2018), as in dopamine/jax/agents/dqn/configs/dqn.gin.
defaults:
  - override /preprocessing: sticky
  - override /agent: dqn
  - _self_

preprocessing:
  stack_padding: zeros

agent:
  network:
    padding: same
    initialization: xavier
  optimizer:
    eps: 1.5e-4
  loss: mse

runner:
  total_steps: 50_000_000
  iteration_steps: 250_000
