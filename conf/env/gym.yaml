# @package _global_
# Any Gymnasium env with discrete actions: env=gym env.id=Acrobot-v1
env:
  id: "" # required
  kwargs: {} # for gymnasium.make, as +env.kwargs.NAME=VALUE

preprocessing:
  clip_rewards: ${dqn.is_atari:${env.id}} # elsewhere, the size of a reward is the task
