"""Fits the networks' units to the replay: those of the observations, and those of the values.

Both ranges only widen, and only the stored steps decide them. So a network's own errors cannot
feed back into them, and a run that sees nothing new is left alone.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from dqn.networks import QNetwork
from dqn.networks.heads import CategoricalHead, RescaledHead
from dqn.replay import ReplayBuffer
from dqn.replay.frames import NO_FRAME
from dqn.replay.rollout import lambda_returns
from dqn.settings.network import HEAD_RANGE
from dqn.types import Array

NORMALIZER_SAMPLES = 1_000
PERIOD = 256  # vector steps from one calibration to the next
LONGEST_HORIZON = 1_000  # in steps; it keeps a return finite when gamma is 1
LARGEST_VALUE = 1e37  # that float32 holds with room to spare
# As shares of the returns' range. Near an end of its support, a categorical head is biased.
LEAST_MARGIN, NEW_MARGIN = 0.05, 0.2


def normalizer_samples(replay: ReplayBuffer) -> Array:
    """Returns evenly spaced observations from the replay, to fit the input normaliser to."""
    slots = np.arange(0, replay.size, math.ceil(replay.size / NORMALIZER_SAMPLES))
    return replay.gather(slots).states


def latest_observations(replay: ReplayBuffer, steps: int) -> Iterator[Array]:
    """Those of each env's latest `steps`, in parts of a bounded size."""
    ids = np.arange(replay.windows.first, replay.windows.end)[-steps * len(replay.latest) :]
    for part in np.array_split(ids % replay.capacity, math.ceil(len(ids) / 2_048)):
        batch = replay.gather(part)
        yield np.concatenate([batch.states[:1], batch.next_states])


def calibrate_inputs(
    networks: Sequence[QNetwork], samples: Callable[[], Array], latest: Iterable[Array]
) -> None:
    """Fits the normaliser to the `samples` if it is new, and widens it for the `latest`."""
    scaler, *copies = (network.scaler for network in networks)
    if not (scaler.needs_fit or scaler.adapts):
        return
    if scaler.needs_fit:
        scaler.fit(samples())
    for observations in latest if scaler.adapts else ():
        scaler.widen(observations)
    for copy in copies:
        copy.load_state_dict(scaler.state_dict())


def calibrate_values(
    networks: Sequence[QNetwork], replay: ReplayBuffer, steps: int, gamma: float, trained: bool
) -> None:
    """Makes room for the returns of each env's latest `steps`, and keeps the Q-values."""
    network, units = networks[0], networks[0].value_scale
    if not units.is_on:
        return
    rewards, returns = _recent_returns(replay, steps, gamma)
    # Clipping gives rewards a unit, and the papers' range is the one to begin with.
    fitted = bool(units.fitted) or replay.clips_rewards
    before = units.bounds
    low, high = _bounds_for(network, rewards, returns, before if fitted else (0.0, 0.0))
    if not _differ((low, high), before if fitted else (0.0, 0.0)):
        return
    # Before the first reward, all that a head has learned is that its 0 means no return.
    factor = (before[1] - before[0]) / (high - low) if fitted else 1.0
    shift = ((sum(before) if fitted else 0.0) - low - high) / (high - low) * HEAD_RANGE
    for each in networks:
        each.value_scale.set_bounds(low, high)
        if fitted or trained:
            each.head.rescale(factor, shift)
        elif replay.is_fixed and not isinstance(each.head, CategoricalHead | RescaledHead):
            # What the data lacks keeps its first value, and beside costs, 0 would look the best.
            each.head.rescale(1.0, float(returns.mean()) / float(units.scale))


def has_outsized_reward(network: QNetwork, replay: ReplayBuffer, gamma: float) -> bool:
    """Whether the latest step paid more than the network has room for."""
    units, steps = network.value_scale, replay.frames.steps
    if not units.is_on or replay.clips_rewards:
        return False
    ids = np.arange(max(steps.first, steps.end - 2 * len(replay.latest)), steps.end)
    rewards = replay.rewards_of(steps[ids], gamma).tolist()
    low, high = units.bounds if units.fitted else (0.0, 0.0)
    needed = min(low, *rewards), max(high, *rewards)
    if isinstance(network.head, CategoricalHead) and needed != (low, high):
        needed = network.settings.c51.keeping_typed(*needed)
    return _differ(needed, (low, high))


def _differ(wider: tuple[float, float], bounds: tuple[float, float]) -> bool:
    """By more than the rounding of the stored ones."""
    return math.dist(wider, bounds) > 1e-4 * (wider[1] - wider[0])


def _recent_returns(replay: ReplayBuffer, steps: int, gamma: float) -> tuple[Array, Array]:
    """Each step's reward and discounted return. An episode that is cut off goes on as usual."""
    log = replay.frames.steps
    ids = np.arange(max(log.first, log.end - steps * len(replay.latest)), log.end)
    rows, links = log[ids], replay.links[ids]
    is_step = rows["previous"] != NO_FRAME  # and not an episode's first frame
    rewards, discounts = replay.rewards_of(rows, gamma), gamma * ~links["terminated"]
    if not is_step.any():
        return rewards, rewards
    usual = rewards[is_step].mean() / max(1 - discounts[is_step].mean(), 1 / LONGEST_HORIZON)
    successors = np.where(links["next"] == NO_FRAME, -1, links["next"] - ids[0])
    return rewards, lambda_returns(rewards, discounts, np.full(len(ids), usual), successors, 1.0)


def _bounds_for(
    network: QNetwork, rewards: Array, returns: Array, bounds: tuple[float, float]
) -> tuple[float, float]:
    """Widens `bounds`, which are those of the head's range in the env's units."""
    low, high = bounds
    values = np.concatenate([[0.0], rewards, returns]).clip(-LARGEST_VALUE, LARGEST_VALUE)
    if not isinstance(network.head, CategoricalHead):
        # As on clipped Atari, no reward is above 1, so Huber's loss gives a rare one its weight.
        needed = max(np.abs(values).max(), HEAD_RANGE * np.abs(values[: len(rewards) + 1]).max())
        return (-float(needed), float(needed)) if needed > high else bounds
    least, most = float(values.min()), float(values.max())
    if least == most:
        return bounds
    if least - LEAST_MARGIN * (most - least) < low:
        low = least - NEW_MARGIN * (most - least)
    if most + LEAST_MARGIN * (most - least) > high:
        high = most + NEW_MARGIN * (most - least)
    return network.settings.c51.keeping_typed(low, high)
