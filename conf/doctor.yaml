defaults:
  - doctor_schema
  - hydra_setup
  - _self_
  - override hydra/job_logging: none

hydra:
  job:
    name: doctor
  help:
    template: |
      Check that this machine computes the right results, and find its fastest options.

        dqn doctor
        dqn doctor device=cuda:1 agent=rainbow

      == Keys (key=value) ==
      ${dqn.keys:doctor}
