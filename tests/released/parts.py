"""The user's code that the recorded runs name. They hold its checksum, so it is never edited."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from torch import nn

from dqn.api import LossTerm


class Walk(gymnasium.Env):
    """Nine steps along a line. The observations lie far from 0, and the rewards are large."""

    observation_space, action_space = Box(0, 2000, (3,), np.float32), Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = self.np_random.uniform(-2, 2), 0
        return self.observe(), {}

    def observe(self):
        return np.float32([1000 + self.place, self.steps, 5])

    def step(self, action):
        self.place, self.steps = self.place + action - 1, self.steps + 1
        return self.observe(), 7.0 - 3 * abs(self.place), self.steps == 9, False, {}


class MaskedWalk(Walk):
    observation_space = Dict(
        place=Walk.observation_space, phase=Discrete(3), action_mask=MultiBinary(3)
    )

    def observe(self):
        mask = np.roll(np.int8([0, 1, 1]), self.steps)
        return {"place": super().observe(), "phase": self.steps % 3, "action_mask": mask}


gymnasium.register("ReleasedWalk-v0", Walk)
gymnasium.register("ReleasedMaskedWalk-v0", MaskedWalk)


def potential(observations):
    return -abs(observations[:, 0] - 1000)


class PredictAction(LossTerm):
    def __init__(self, features, num_actions):
        super().__init__()
        self.classifier = nn.Linear(features, num_actions)

    def forward(self, inputs):
        logits = self.classifier(inputs.features)
        return nn.functional.cross_entropy(logits, inputs.batch.actions, reduction="none"), {}
