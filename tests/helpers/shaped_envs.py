"""Envs with each kind of observation, mask and fault. Use as `env.id=shaped_envs:Shaped-v0`."""

import os
import random
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

ARRAYS = {
    "screen": lambda: Box(0, 255, (40, 50, 3), np.uint8),
    "planes": lambda: Box(0, 255, (4, 36, 40), np.uint8),
    "floats": lambda: Box(0, 1, (36, 36, 2), np.float32),
    "grid": lambda: Box(0, 1, (5, 6, 4), bool),
    "symbols": lambda: Box(-1, 5, (4, 4), np.int8),
    "discrete": lambda: Discrete(5, start=2),
    "vector": lambda: Box(-9, 9, (3,), np.float64),
}
SPACES = ARRAYS | {
    "tuple": lambda: Tuple([Discrete(3), MultiBinary(2), Box(0, 999, (2,), np.int16)]),
    "all": lambda: Dict({name: make() for name, make in ARRAYS.items()}),
    "text": lambda: Dict(words=Text(5), vector=ARRAYS["vector"]()),
}
ACTIONS = {
    "three": lambda: Discrete(3, start=1),
    "pairs": lambda: MultiDiscrete([2, 3], start=[0, 5]),
    "switches": lambda: MultiBinary(2),
    "many": lambda: MultiBinary(11),
}


TINY = [
    "device=cpu",
    "runner.threads=1",
    "runner.total_steps=120",
    "runner.warmup_steps=40",
    "runner.iteration_steps=60",
    "runner.num_envs=2",
    "runner.eval_episodes=1",
    "runner.final_eval_episodes=0",
    "buffer.capacity=80",
    "agent.batch_size=8",
    "agent.steps_per_update=8",
    "agent.network.hidden_units=16",
    "agent.epsilon.decay_steps=40",
]


def shaped(name="Shaped", **kwargs):
    """The overrides for a tiny run of one of these envs."""
    options = [f"+env.kwargs.{key}={value}" for key, value in kwargs.items()]
    return ["env=gym", f"env.id=shaped_envs:{name}-v0", *TINY, *options]


class Registered(gymnasium.Env):
    def __init_subclass__(cls):
        gymnasium.register(f"{cls.__name__}-v0", cls)


class Shaped(Registered):
    """Shows noise for 7 steps. With `mask`, one action in turn is illegal, and raises."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, kind="vector", actions="three", mask=None, render_mode=None):
        self.observation_space, self.action_space = SPACES[kind](), ACTIONS[actions]()
        self.mask, self.render_mode = mask, render_mode
        if mask == "observation":
            self.observation_space = Dict(seen=self.observation_space, action_mask=MultiBinary(3))
        if mask == "method":
            self.action_masks = lambda: self.legal.astype(bool)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.steps = 0
        return self.observe()

    def observe(self):
        self.legal = np.roll(np.int8([0, 1, 1]), self.steps) * (self.steps < 7)
        observation = self.observation_space.sample()
        if self.mask == "observation":
            observation["action_mask"] = self.legal
        return observation, {"action_mask": self.legal} if self.mask == "info" else {}

    def step(self, action):
        assert action in self.action_space
        assert not self.mask or self.legal[action - 1], "an illegal action"
        self.steps += 1
        observation, info = self.observe()
        return observation, float(np.sum(action)), self.steps == 7, False, info

    def render(self):
        return np.full((40, 60, 4), 30 * self.steps, np.uint8)


class Faulty(Shaped):
    """Breaks the contract from step `after` of its life."""

    def __init__(self, fault, after=0, **options):
        super().__init__(**options)
        self.fault, self.after = fault, after

    def reset(self, *, seed=None, options=None):
        observation, info = super().reset(seed=seed)
        return observation if self.fault == "old_reset" else (observation, info)

    def step(self, action):
        observation, reward, *rest = whole = super().step(action)
        self.after -= 1
        if self.after >= 0:
            return whole
        faults = {
            "old_step": lambda: (observation, reward, False, {}),
            "shape": lambda: (np.zeros(4), reward, *rest),
            "dtype": lambda: (observation / 255, reward, *rest),
            "wrap": lambda: (np.full(observation.shape, 256), reward, *rest),
            "outside": lambda: (7, reward, *rest),
            "missing": lambda: ({}, reward, *rest),
            "reward": lambda: (observation, None, *rest),
            "rewards": lambda: (observation, np.ones(2), *rest),
            "stuck": lambda: (observation, reward, False, False, {"action_mask": [0, 0, 0]}),
            "indices": lambda: (observation, reward, False, False, {"action_mask": [0, 2]}),
        }
        return faults.get(self.fault, lambda: whole)()

    def render(self):
        return None


class Drawing(Shaped):
    def __init__(self, source):
        super().__init__()
        self.source = source

    def observe(self):
        draws = [random.random(), np.random.rand(), np.random.normal()]
        return np.array(draws) if self.source == "global" else np.random.default_rng().random(3), {}


class Growing(Shaped):
    """Its episodes pay more and more."""

    episodes = 0

    def reset(self, *, seed=None, options=None):
        self.episodes += 1
        return super().reset(seed=seed)

    def step(self, action):
        observation, _, terminated, *rest = super().step(action)
        return observation, float(self.episodes * terminated), terminated, *rest


class Handing(Growing):
    def state_dict(self):
        return {"episodes": self.episodes}

    def load_state_dict(self, state):
        self.episodes = state["episodes"]


class Exclusive(Shaped):
    """Allows one live instance in a process, or with `anywhere` one on the machine."""

    def __init__(self, anywhere=False):
        super().__init__()
        Path(f"lock-{anywhere or os.getpid()}").touch(exist_ok=False)
        self.anywhere = anywhere

    def close(self):
        Path(f"lock-{self.anywhere or os.getpid()}").unlink()


class Trap(Registered):
    """Two steps. In the second, only action 0 is legal, and it costs 1. The others go untried."""

    observation_space, action_space = Discrete(2), Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {"action_mask": [1, 1, 1]}

    def step(self, action):
        self.state += 1
        return 1, 1.0 - self.state, self.state == 2, False, {"action_mask": [1, 0, 0]}


class Scaled(gymnasium.RewardWrapper):
    def __init__(self, env, factor=10):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return self.factor * reward
