# @package _global_
# Schaul et al., 2016: Prioritized Experience Replay. The proportional variant.
defaults:
  - double
  - override /buffer: prioritized
  - _self_

buffer:
  priority_exponent: 0.6
