"""Epsilon-greedy acting."""

from collections.abc import Callable

import numpy as np

from dqn.types import Array


def epsilon_greedy(
    greedy_actions: Callable[[Array], Array],
    observations: Array,
    num_actions: int,
    epsilon: float,
    rng: np.random.Generator,
) -> Array:
    """Each env tosses its own coin. The network runs only if some env needs it."""
    explores = rng.random(len(observations)) < epsilon
    random_actions = rng.integers(num_actions, size=len(observations))
    if explores.all():
        return random_actions
    return np.where(explores, random_actions, greedy_actions(observations))
