# @package _global_
# A file here is named ENV_AGENT, and applies to that pair alone.
agent:
  target:
    rule: double
  n_step: 5
