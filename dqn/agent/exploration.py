"""Epsilon-greedy acting."""

from collections.abc import Callable

import numpy as np

from dqn.schedules import scheduled
from dqn.settings import AgentSettings
from dqn.types import Array


def epsilon_at(agent: AgentSettings, step: int, warmup_steps: int) -> float:
    """Noisy layers take epsilon's place, unless the agent asks for both."""
    own = agent.epsilon
    replaced = agent.network.noisy and not own.with_noise
    if replaced or (own.off_step is not None and step >= own.off_step):
        return 0.0
    return scheduled(own.schedule, own.start, own.end, own.decay_steps, step - warmup_steps)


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
