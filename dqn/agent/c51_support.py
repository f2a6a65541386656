"""Finds out whether C51's support is too narrow for the returns, and what would fit them."""

import math

import numpy as np

from dqn.types import Array

# An agent that plays well may pass an end of the support in a few states, as it does behind
# Breakout's wall, and still learn. So either many targets must pass it, or one by a long way.
MANY_TARGETS = 0.25  # as a share of the targets
FAR_OUTSIDE = 0.5  # as a share of the support's width
ROUNDING = 1e-4  # as a share of the support's width
LONGEST_HORIZON = 1_000  # in transitions; it keeps the advice finite when gamma is 1


def wider_support(
    rewards: Array, discounts: Array, next_values: Array, low: float, high: float
) -> dict[str, float]:
    """Returns a new value for `low`, `high` or both, or nothing if the support is wide enough.

    The arrays have the shape (transitions,). Only each target's mean is judged, because the tails
    of a distribution spill over the ends even when the support is wide enough.
    """
    rewards, discounts = rewards.astype(np.float64), discounts.astype(np.float64)
    ends = {}
    for name, end, sign in (("low", low, -1), ("high", high, 1)):
        signed_rewards = sign * rewards  # mirrored, so that both ends are upper bounds
        targets = signed_rewards + discounts * sign * next_values
        excess = (targets - sign * end) / (high - low)
        outside = excess > ROUNDING
        if not np.isfinite(targets).all():  # the guard on targets reports these
            continue
        if outside.mean() >= MANY_TARGETS:
            needed = _steady_return(signed_rewards[outside], discounts[outside])
        elif excess.max() > FAR_OUTSIDE:
            needed = signed_rewards.max() + max(0.0, _steady_return(signed_rewards, discounts))
        else:
            continue
        ends[name] = sign * _round_up(max(needed, targets.max())) + 0.0  # which is never -0
    return ends


def _steady_return(rewards: Array, discounts: Array) -> float:
    """The return if transitions like these went on without end: r / (1 - gamma)."""
    return float(rewards.mean() / max(1 - discounts.mean(), 1 / LONGEST_HORIZON))


def _round_up(value: float) -> float:
    """Rounds up to two significant digits, ignoring float32's own rounding."""
    unit = 10.0 ** (math.floor(math.log10(abs(value))) - 1) if value else 1.0
    return math.ceil(round(value / unit, 2)) * unit
