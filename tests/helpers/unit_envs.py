"""Tiny tasks with known answers, whose rewards or observations come in awkward units."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Task(gymnasium.Env):
    action_space = spaces.Discrete(2)

    def __init_subclass__(cls):
        gymnasium.register(f"{cls.__name__}-v0", cls)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.start(), {}


class Fork(Task):
    """The first action picks a road. Each step pays `toll`, but the last that road's prize."""

    observation_space = spaces.Box(0, 1, (7,), np.float32)

    def __init__(self, unit=1.0, prizes=(19, 11), toll=0.0):
        self.unit, self.prizes, self.toll = unit, prizes, toll

    def start(self):
        return np.eye(7, dtype=np.float32)[0]

    def step(self, action):
        self.road, self.time = self.road if self.time else int(action), self.time + 1
        reward = self.prizes[self.road] if self.time == 3 else self.toll
        place = np.eye(7, dtype=np.float32)[3 * self.road + self.time]
        return place, reward * self.unit, self.time == 3, False, {}


class Lottery(Task):
    """Action 0 pays 1, and action 1 `prize` with a `chance`, but only from step `opens` on."""

    observation_space = spaces.Box(0, 1, (1,), np.float32)

    def __init__(self, prize=40.0, chance=0.1, opens=0):
        self.prize, self.chance, self.opens, self.age = prize, chance, opens, 0

    def start(self):
        return np.zeros(1, np.float32)

    def step(self, action):
        self.age += 1
        wins = self.age > self.opens and self.np_random.random() < self.chance
        return self.start(), self.prize * wins if action else 1.0, False, self.age % 50 == 0, {}

    def state_dict(self):
        return {"age": self.age}

    def load_state_dict(self, state):
        self.age = state["age"]


class Sign(Task):
    """Say whether the first number is above `offset`. The second is noise in a large unit.

    The first one's spread is `early` for `opens` steps, and `spread` from then on.
    """

    def __init__(self, offset=0.0, spread=1.0, early=None, opens=0, planes=False):
        self.offset, self.spreads, self.opens, self.age = offset, (early, spread), opens, 0
        shape = (2, 3, 3) if planes else (2,)
        self.observation_space = spaces.Box(-np.inf, np.inf, shape, np.float32)

    def start(self):
        self.value, noise = self.np_random.normal(size=2)
        numbers = np.float32(
            [self.offset + self.value * self.spreads[self.age >= self.opens], 1e6 * noise]
        )
        return np.broadcast_to(numbers, self.observation_space.shape[::-1]).T.copy()

    def step(self, action):
        self.age += 1
        reward = float(action == (self.value > 0))
        return self.start(), reward, False, self.age % 50 == 0, {}


class TakeOrWait(Task):
    """Action 0 at the start takes 1 and ends. Anything else waits five steps for nothing."""

    observation_space = spaces.Box(0, 1, (6,), np.float32)

    def start(self):
        return np.eye(6, dtype=np.float32)[self.time]

    def step(self, action):
        takes, self.time = self.time == 0 and action == 0, self.time + 1
        return self.start(), float(takes), takes or self.time == 5, False, {}


class Planes(Task):
    """Too large for a grid, and too small for the Nature encoder."""

    observation_space = spaces.Box(0, 1, (2, 32, 32), np.float32)

    def start(self):
        return self.np_random.random((2, 32, 32), np.float32)

    def step(self, action):
        return self.start(), float(action), True, False, {}


def five(observations):
    return np.full(len(observations), 5.0)
