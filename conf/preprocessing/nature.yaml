# The protocol of Mnih et al. (2015).
defaults:
  - sticky
  - _self_

sticky_probability: 0.0
noop_min_frames: 1
noop_max_frames: 30
life_loss_terminal: true
