# @package _global_
# Mnih et al., 2015: Human-level Control through Deep Reinforcement Learning.
defaults:
  - override /preprocessing: nature
  - override /agent: dqn
  - _self_

preprocessing:
  interpolation: bilinear
  stack_padding: zeros

agent:
  target:
    period_steps: 10_000
  epsilon:
    end: 0.1
    decay_steps: 1_000_000
  optimizer:
    name: rmsprop
    learning_rate: 2.5e-4
    eps: 9.765625e-6 # the paper's 0.01 is for a summed loss; this is 0.01 / 32 ** 2

runner:
  total_steps: 50_000_000
  warmup_steps: 50_000
  iteration_steps: 250_000
  eval_episodes: 30
  eval_epsilon: 0.05
