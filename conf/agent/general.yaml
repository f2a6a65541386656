# @package _global_
# The default outside Atari. One recipe for all envs.
defaults:
  - dqn
  - _self_

agent:
  network:
    encoder: small # for an env of images
  # So near a temperature of 0, this is advantage learning. It widens the gaps between actions,
  # without which one that does nothing is so nearly as good that a policy may stall.
  target:
    rule: munchausen
    munchausen: {temperature: 0.003, alpha: 0.7}
  exploration:
    rule: ez_greedy
  epsilon:
    end: 0.005 # a hold lasts three steps on average
    waits_for_reward: true # after few of them, the greedy action means little
  # Long returns spread the first rewards quickly, and a single step has no bias from exploring.
  horizon:
    start_n_step: 6
    decay_updates: 8_000
  loss: half_mse # Huber's gives a rare, large error such as a fall too little weight
