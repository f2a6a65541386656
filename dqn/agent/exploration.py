"""Epsilon-greedy acting."""

from collections.abc import Callable

import numpy as np

from dqn.schedules import scheduled
from dqn.settings import AgentSettings
from dqn.types import Array


def epsilon_at(agent: AgentSettings, step: int, warmup_steps: int) -> float:
    """Returns epsilon at `step`. It is 0 with noisy layers, unless `with_noise` asks for both."""
    epsilon = agent.epsilon
    replaced = agent.network.noisy and not epsilon.with_noise
    if replaced or (epsilon.off_step is not None and step >= epsilon.off_step):
        return 0.0
    return scheduled(
        epsilon.schedule, epsilon.start, epsilon.end, epsilon.decay_steps, step - warmup_steps
    )


def epsilon_greedy(
    greedy_actions: Callable[[Array], Array],
    observations: Array,
    num_actions: int,
    epsilon: float,
    rng: np.random.Generator,
) -> Array:
    """Each env explores independently. The network runs only if some env acts greedily."""
    explores = rng.random(len(observations)) < epsilon
    random_actions = rng.integers(num_actions, size=len(observations))
    if explores.all():
        return random_actions
    return np.where(explores, random_actions, greedy_actions(observations))
