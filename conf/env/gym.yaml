# @package _global_
# Any Gymnasium env with discrete actions: env=gym env.id=Acrobot-v1
# An agent that you name keeps its own sizes, which suit Atari.
defaults:
  - override /agent: general

env:
  id: "" # required
  kwargs: {}
