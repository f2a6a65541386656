# @package _global_
defaults:
  - /small_sizes
