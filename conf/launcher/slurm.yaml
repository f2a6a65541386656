# @package _global_
# A Slurm job for each run. One that is preempted or timed out saves, is requeued, and goes on.
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  launcher:
    name: dqn
    partition: null
    cpus_per_task: 2
    gpus_per_node: null # null for 1 if device=cuda, unless gres or the like asks for GPUs
    mem_gb: 8
    timeout_min: 240
    max_num_timeout: 1000 # requeues after a timeout
    signal_delay_s: 120 # the warning before a timeout, in which a job saves
    stderr_to_stdout: true
