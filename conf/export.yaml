defaults:
  - export_schema
  - hydra_setup
  - _self_
  - override hydra/job_logging: none

checkpoint: null # a run folder, for its latest policy, or a policy file
output: null # the file; null for one beside the policy
trust: false # let the policy file import the user's code that it names

hydra:
  job:
    name: export
  help:
    template: |
      Write a policy as one ONNX file, and check it in ONNX Runtime.

        dqn export checkpoint=RUN_FOLDER output=policy.onnx

      == Settings (key=value) ==
      $CONFIG
