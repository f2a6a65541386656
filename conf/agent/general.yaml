# @package _global_
# The default outside Atari. One recipe for all envs.
defaults:
  - dqn
  - _self_

agent:
  network:
    encoder: small # for an env of images
  target:
    rule: double # the maximum overestimates where the target network is copied this often
  exploration:
    rule: ez_greedy
  epsilon:
    end: 0.005 # a hold lasts three steps on average
    waits_for_reward: true # after few of them, the greedy action means little
  # Long returns spread the first rewards quickly, and short ones are less biased later on.
  horizon:
    start_n_step: 6
    decay_updates: 6_000
  n_step: 2 # at 1, an action that does nothing is so nearly as good that a policy may stall
  loss: half_mse # Huber's gives a rare, large error such as a fall too little weight
