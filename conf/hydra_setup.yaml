# The trainer makes its own run folders, once the settings have passed their checks.
hydra:
  run:
    dir: .
  sweep:
    dir: outputs
    subdir: ""
  output_subdir: null
  job:
    chdir: false
