"""Schedules, periods and random streams: all that follows from the counters and the seed."""

import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np


def linear(start: float, end: float, duration: int, step: int) -> float:
    """`start` up to step 0, `end` from `duration` on, and a straight line between."""
    if step >= duration:
        return end
    return start + (end - start) * step / duration if step > 0 else start


def scheduled(shape: str, start: float, end: float, duration: int, step: int) -> float:
    """`exponential` never arrives: `duration` is its time constant."""
    if shape == "linear" or duration == 0:
        return linear(start, end, duration, step)
    if shape == "cosine":
        left = (1 + math.cos(math.pi * linear(0, 1, duration, step))) / 2
    else:
        left = math.exp(-max(0, step) / duration)
    return end + (start - end) * left


def geometric(start: float, end: float, duration: int, step: int) -> float:
    """Goes from `start` to `end` by the same factor in each step, and then stays."""
    return end if step >= duration else float(start * (end / start) ** (step / duration))


@dataclass
class Ticker:
    """Counts whole periods and carries the remainder, so that the stride changes no ratio."""

    period: float
    carried: float = 0.0

    def advance(self, amount: float) -> int:
        due, self.carried = divmod(self.carried + amount, self.period)
        return int(due)

    def restore(self, carried: float) -> None:
        """A period that was shortened since `carried` was saved gives no burst."""
        self.carried = carried % self.period


class Stream(IntEnum):
    """The users of randomness. The numbers are part of what a seed means: never change one."""

    ENVS = 1
    EXPLORATION = 2
    REPLAY = 3
    WEIGHTS = 4
    EVALUATION = 5
    NOISE = 6
    PARTS = 7
    CALLBACKS = 8
    REWARD_TERMS = 9


def derive_seed(seed: int, *path: int) -> int:
    """A seed for the stream at `path` below `seed`, independent of every other stream."""
    return int(np.random.SeedSequence(seed, spawn_key=path).generate_state(1, np.uint64)[0])
