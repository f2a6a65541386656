"""Print the steps a second of Stable-Baselines3 on the work of `env=breakout agent=dqn`.

`throughput.py` and `gpu.py` run this. It does not import `dqn`, which would tune its threads.
"""

import sys
import time

import torch
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

STEPS_PER_UPDATE = 4


def main(envs, threads, subprocesses, warmup, steps, epsilon, device):
    torch.set_num_threads(threads)
    vector_env = make_atari_env(
        "ale_py:ALE/Breakout-v5",
        n_envs=envs,
        seed=0,
        env_kwargs={"frameskip": 1, "repeat_action_probability": 0.25},
        wrapper_kwargs={"noop_max": 0, "terminal_on_life_loss": False},
        vec_env_cls=SubprocVecEnv if subprocesses else DummyVecEnv,
    )
    model = DQN(
        "CnnPolicy",
        VecFrameStack(vector_env, 4),
        learning_rate=6.25e-5,
        buffer_size=warmup + 2 * steps,
        learning_starts=warmup,
        batch_size=32,
        train_freq=max(1, STEPS_PER_UPDATE // envs),
        gradient_steps=max(1, envs // STEPS_PER_UPDATE),
        target_update_interval=8_000,
        exploration_initial_eps=epsilon,
        exploration_final_eps=epsilon,
        seed=0,
        device=device,
    )
    model.learn(warmup + 80)
    first, updates, began = model.num_timesteps, model._n_updates, time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)  # it reads each update's loss, so none is left
    seconds, done = time.perf_counter() - began, model.num_timesteps - first
    assert model._n_updates - updates == done // STEPS_PER_UPDATE
    vector_env.close()
    print(done / seconds)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:6]), float(sys.argv[6]), [*sys.argv, "cpu"][7])
