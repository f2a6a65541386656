# Proportional prioritized replay (Schaul et al., 2016).
defaults:
  - uniform
  - _self_

sampling: prioritized
priority_exponent: 0.5
importance_start: 0.4
importance_end: 1.0
importance_steps: 10_000_000
