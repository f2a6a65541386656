# @package _global_
# An Optuna search around agent=fast.
defaults:
  - override /agent: fast
  - override /hydra/sweeper: optuna

runner:
  total_steps: 200_000
  iteration_steps: 200_000
  eval_episodes: 10

checkpoint:
  keep_replay: false

hydra:
  sweeper:
    direction: maximize
    n_trials: 30 # the total, however often the search is stopped
    storage: null # a database for the trials, as in sqlite:///search.db
    n_jobs: 2 # this many trials are chosen together, and a launcher can run them side by side
    sampler:
      seed: 0 # with a seed, a repeated command asks for the same trials and skips the finished ones
    params:
      agent.optimizer.learning_rate: tag(log, interval(2e-4, 3e-3))
      agent.n_step: choice(1, 2, 4, 8)
      agent.gamma: choice(0.97, 0.98, 0.99)
      agent.target.period_steps: choice(200, 800, 3200)
      agent.epsilon.decay_steps: choice(10000, 20000, 50000)
