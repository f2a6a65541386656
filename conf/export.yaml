defaults:
  - export_schema
  - hydra_setup
  - _self_
  - override hydra/job_logging: none

hydra:
  job:
    name: export
  help:
    template: |
      Write a policy as one ONNX file, and check it in ONNX Runtime.

        dqn export checkpoint=RUN_FOLDER output=policy.onnx

      == Keys (key=value) ==
      ${dqn.keys:export}
