"""A game that plays recorded steps back, whatever the actions. `host.py` runs it in env workers."""

from typing import NamedTuple

import numpy as np

STEPS = 2_000


class Step(NamedTuple):
    frame: np.ndarray
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    life_lost: bool = False
    score = None  # it is the reward


def record(game, path):
    """Random play. Each episode's first row is its reset, and the last row ends an episode."""
    rng, steps = np.random.default_rng(0), []
    while len(steps) < STEPS:
        steps.append(game.reset()[:5])
        while not (steps[-1][2] or steps[-1][3]):
            steps.append(game.step(int(rng.integers(game.spec.num_actions)))[:5])
    columns = map(np.array, zip(*steps, strict=True))
    np.savez(path, **dict(zip(Step._fields, columns, strict=True)))


class Playback:
    _loaded = None  # one copy serves all the envs of a process

    def __init__(self, path, spec, seed):
        if Playback._loaded is None:
            with np.load(path) as file:
                frames, *others = (file[name] for name in Step._fields)
            Playback._loaded = list(map(Step, frames, *(column.tolist() for column in others)))
        self.spec, self._next = spec, seed % STEPS  # so that the envs' episodes end at other times

    def step(self, action=None):
        self._next += 1
        return self._loaded[(self._next - 1) % len(self._loaded)]

    def reset(self):
        return Step(self.step().frame)

    def bookmark(self):
        return {}

    def close(self):
        pass
