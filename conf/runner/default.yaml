# A step is one agent step in one env: four frames. Counts of steps are summed over all envs.
total_steps: 10_000_000
warmup_steps: 20_000 # of random play before the first update
must_learn: false # refuse a budget that ends within the warm-up
iteration_steps: 60_000 # an iteration ends with an evaluation, a metrics flush and a checkpoint
num_envs: 4
max_minutes: null # for each invocation, set-up included
eval_episodes: 2 # whole games in each evaluation; 0 for none
eval_epsilon: 0.001
eval_clip_seconds: 0 # of each evaluation's first game, as a clip in TensorBoard
workers: auto # env processes; 0 steps the envs in the trainer's own
threads: auto # the learner's CPU threads
compile: false # the update as one graph, through torch.compile; meant for CUDA
