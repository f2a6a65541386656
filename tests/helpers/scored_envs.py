"""Envs whose true scores are known. Use as `env.id=scored_envs:Dice-v0`."""

import ctypes
import itertools
import random

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete


class Short(gymnasium.Env):
    action_space = Discrete(2)
    observation_space = Box(-1e4, 1e4, (1,), np.float32)
    length = 2

    def __init_subclass__(cls):
        gymnasium.register(f"{cls.__name__}-v0", cls)

    def observe(self):
        return np.zeros(1, np.float32)

    def pay(self, action):
        return float(action)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        reward, self.steps = self.pay(action), self.steps + 1
        return self.observe(), reward, self.steps >= self.length, False, {}


class Dice(Short):
    """Action 1 pays `edge` more than action 0, and every step adds noise of its own."""

    def __init__(self, edge=0.0, noise=1.0, length=2):
        self.edge, self.noise, self.length = edge, noise, length

    def pay(self, action):
        return self.edge * action + self.noise * self.np_random.normal(size=2)[action]


class Wall(Short):
    """Pays 1 for the first step. Then action 0 costs `cost` and goes nowhere, and 1 ends it.

    With a `clock`, something out of sight pays 5 and ends the episode at about step 3,000.
    """

    def __init__(self, cost=0.0, clock=None, sway=False, draws=False, render_mode=None):
        self.cost, self.clock, self.sway, self.draws = cost, clock, sway, draws
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        self.place, self.begun, self.count, self.ticks = 0, False, 0, itertools.count(1)
        self.memory = ctypes.pointer(ctypes.c_int()) if self.clock == "library" else None
        return super().reset(seed=seed)

    def observe(self):
        return np.float32([self.place])

    def render(self):
        return np.zeros((4, 4, 3), np.uint8)

    def rings(self):
        if self.draws:
            self.np_random.random()
        if self.clock == "attribute":
            self.count += 1
        elif self.clock == "library":
            self.memory[0] += 1
            return self.memory[0] == 3000
        elif self.clock == "iterator":
            return next(self.ticks) == 3000
        elif self.clock in ("chance", "global"):
            return (self.np_random if self.clock == "chance" else random).random() < 1 / 1000
        return self.count == 3000

    def step(self, action):
        reward, self.begun = -self.cost if self.begun else 1.0, True
        self.place ^= self.sway
        rings = self.rings()
        return self.observe(), reward + 5 * rings, bool(action or rings), False, {}


class Threshold(Short):
    """Pays 1 for saying whether the number is above 500. The best score is 3."""

    length = 3

    def observe(self):
        self.number = 500 + self.np_random.normal()
        return np.float32([self.number])

    def pay(self, action):
        return float(action == (self.number > 500))


class Choices(Short):
    """Pays 1 for the action `best`, and raises at one that it does not have."""

    def __init__(self, best=0):
        self.best = best
        self.action_space = MultiDiscrete([2, 3]) if np.ndim(best) else Discrete(3, start=-1)

    def pay(self, action):
        assert self.action_space.contains(action)
        return float(np.array_equal(action, self.best))


class TwoGoals(Short):
    def pay(self, action):
        return np.array([1.0, 10.0])


class Shapes(Short):
    def __init__(self, size=(4, 4), goals=((0, 0),), hint: tuple[int, ...] | None = None, **rest):
        self.given = {"size": size, "goals": goals, "hint": hint} | rest
        self.observation_space = Box(0, 1, (2,) + size + rest.get("more", ()))  # noqa: RUF005

    def observe(self):
        return np.zeros(self.observation_space.shape, np.float32)


class Weighted(gymnasium.RewardWrapper):
    def __init__(self, env, weights=1):
        super().__init__(env)
        self.weights = weights

    def reward(self, reward):
        return float(np.dot(reward, self.weights))


class Centred(gymnasium.ObservationWrapper):
    """Takes away the mean of all that it has seen."""

    total = count = 0

    def observation(self, observation):
        self.total, self.count = self.total + float(observation[0]), self.count + 1
        return observation - np.float32(self.total / self.count)


class CentredWithState(Centred):
    def state_dict(self):
        return {"total": self.total, "count": self.count}

    def load_state_dict(self, state):
        vars(self).update(state)


class CentredWithHalfItsState(CentredWithState):
    def state_dict(self):
        return {"count": self.count}


class Fading(gymnasium.RewardWrapper):
    steps = 0

    def reward(self, reward):
        self.steps += 1
        return reward + 1 / self.steps


class Noisy(gymnasium.ObservationWrapper):
    """It has generators and a counter, and no statistics."""

    def __init__(self, env):
        super().__init__(env)
        self.rng, self.more, self.calls = np.random.default_rng(0), {"rng": random.Random(0)}, 0

    def observation(self, observation):
        self.calls += 1
        return observation + np.float32(self.rng.normal() + self.more["rng"].random())
