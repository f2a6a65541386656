"""The latest steps of every env, as Q(lambda) returns (Peng and Williams, 1996)."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from dqn.replay.buffer import ReplayBuffer
from dqn.types import Array, Batch


def lambda_returns(
    rewards: Array, discounts: Array, next_values: Array, successors: Array, trace: float
) -> Array:
    """`successors` holds the later row that goes on from each row, or -1 if there is none."""
    returns = np.zeros(len(rewards))
    for row in reversed(range(len(rewards))):
        value = float(next_values[row])
        if successors[row] >= 0:
            value += trace * (returns[successors[row]] - value)
        returns[row] = rewards[row] + discounts[row] * value
    return returns


def rollout_batches(
    ring: ReplayBuffer, best_values: Callable[[Array], Array], trace: float, batch_size: int
) -> Iterator[Batch]:
    """Shuffled passes without end over a ring of one-step windows.

    The returns are worked out once, before the first batch. They stand in `rewards`, with
    `discounts` at 0, as nothing is left to bootstrap.
    """
    slots = ring.order()
    rewards, discounts, values = [], [], []
    for start in range(0, len(slots), batch_size):
        batch = ring.gather(slots[start : start + batch_size])
        rewards.append(batch.rewards)
        discounts.append(batch.discounts)
        values.append(best_values(batch.next_states))
    reward, discount, value = (np.concatenate(column) for column in (rewards, discounts, values))
    with np.errstate(over="ignore", invalid="ignore"):  # the guard on targets meets these
        returns = lambda_returns(reward, discount, value, ring.successors(), trace).astype("f4")
    while True:
        shuffled, _ = ring.sampler.draw(len(slots), len(slots), 0.0)
        for rows in shuffled[: len(slots) - len(slots) % batch_size].reshape(-1, batch_size):
            batch = ring.gather(slots[rows])
            yield replace(batch, rewards=returns[rows], discounts=np.zeros_like(batch.discounts))
