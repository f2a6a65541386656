# A step is one agent step in one env: four frames. Counts of steps are summed over all envs.
total_steps: 10_000_000
warmup_steps: 20_000
must_learn: false
iteration_steps: 60_000
num_envs: 4
max_minutes: null
eval_episodes: 2
eval_epsilon: 0.001
eval_clip_seconds: 0
workers: auto
threads: auto
fused: true
compile: false
