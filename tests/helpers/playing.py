"""Envs that draw themselves, for `dqn play`. Use as `env.id=playing:Walk-v0`."""

from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces


class Walk(gymnasium.Env):
    """A red square walks left or right, from the middle of 9 cells. Each step right pays 1."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 50}

    def __init__(self, render_mode=None, draws=True):
        self.render_mode, self.draws = render_mode, draws
        self.action_space = spaces.Discrete(2)
        self.observation_space = spaces.Box(0, 8, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 4
        return np.float32([self.cell]), {}

    def step(self, action):
        self.cell += 1 if action else -1
        return np.float32([self.cell]), float(action), self.cell in (0, 8), False, {}

    def render(self):
        if not self.draws:
            raise ImportError("pygame is not installed")
        picture = np.zeros((10, 90, 3), np.uint8)
        picture[:, 10 * self.cell : 10 * self.cell + 10, 0] = 255
        return picture


gymnasium.register("Walk-v0", Walk)
WALK = ["env=gym", "env.id=playing:Walk-v0"]
