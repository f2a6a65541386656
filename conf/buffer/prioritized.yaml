# Proportional prioritized replay (Schaul et al., 2016).
defaults:
  - uniform
  - _self_

sampling: prioritized
priority_exponent: 0.5 # on the absolute TD error
importance_start: 0.4 # the exponent of the importance weights goes from this ...
importance_end: 1.0 # ... to this ...
importance_steps: 10_000_000 # ... in this many steps
