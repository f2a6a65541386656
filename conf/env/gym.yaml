# @package _global_
# Any Gymnasium env with discrete actions: env=gym env.id=Acrobot-v1
env:
  id: "" # required
  kwargs: {}
