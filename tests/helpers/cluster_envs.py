"""A CartPole for tests of clusters. Use as `env.id=cluster_envs:Held-v0`."""

import os
import platform
import time
from pathlib import Path

import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

FREE_STEPS = 260  # with two envs, that is just past the checkpoint at step 500


class Held(CartPoleEnv):
    """Crawls while the file `hold` exists. With `report`, it records where it was made."""

    def __init__(self, report=False):
        super().__init__()
        self.age = 0
        if report:
            Path("made").mkdir(exist_ok=True)
            gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "")
            Path("made", f"{platform.node()} with GPUs {gpus}").touch()

    def state_dict(self):
        return {"age": self.age}

    def load_state_dict(self, state):
        self.age = state["age"]

    def step(self, action):
        self.age += 1
        if self.age > FREE_STEPS and Path("hold").exists():
            time.sleep(0.5)
        return super().step(action)


gymnasium.register("Held-v0", Held, max_episode_steps=200)
