# @package _global_
# A Ray task for each run. Every node must see the working folder at the same path.
defaults:
  - override /hydra/launcher: ray

hydra:
  launcher:
    ray:
      init:
        address: null # a running cluster if there is one, or else a new one on this machine
        object_store_memory: null # Hydra's own value is refused by a running cluster
      remote:
        num_cpus: 1 # for each job
        num_gpus: null # for each job, and may be a fraction; null for 1 if device=cuda
        max_retries: 10 # after a lost worker or node; the job resumes from its checkpoint
