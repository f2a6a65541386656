"""Aggregates scores over games and seeds, following Agarwal et al. (2021).

Scores are a list with an array for each game, whose last axis is its seeds. Games may differ in
their seed counts, and still weigh the same. Leading axes, such as bootstrap samples, are kept.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dqn.types import Array

Scores = Sequence[Array]
RESAMPLES = 2_000
FEWEST_FOR_AN_INTERVAL = 5  # seeds, of one game


class Estimate(NamedTuple):
    """Holds a value and its 95% interval, which is NaN if no game has a second seed."""

    value: Array
    low: Array
    high: Array


def mean(scores: Scores) -> Array:
    return np.asarray(np.mean([game.mean(-1) for game in scores], 0))


def median(scores: Scores) -> Array:
    return np.asarray(np.median([game.mean(-1) for game in scores], 0))


def optimality_gap(scores: Scores) -> Array:
    """Returns how far scores fall short of the human's, on average."""
    return 1 - mean([np.minimum(game, 1) for game in scores])


def interquartile_mean(scores: Scores) -> Array:
    values = np.concatenate(list(scores), -1)
    order = values.argsort(-1)
    return _middle_mean(np.take_along_axis(values, order, -1), _run_weights(scores)[order])


def estimated_median(scores: Scores, weights: Sequence[float]) -> Array:
    """The regression of Aitchison et al. (2022), which was fitted to scores in percent."""
    logs = [np.log10(1 + 100 * game.mean(-1).clip(0)) for game in scores]
    return np.asarray((10 ** np.tensordot(weights, logs, 1) - 1) / 100)


def profile(scores: Scores, thresholds: Array) -> Array:
    """Returns the share of runs above each threshold."""
    return mean([game[..., None, :] > thresholds[:, None] for game in scores])


def improvement(first: Scores, second: Scores) -> Array:
    """Returns the probability that `first` beats `second` on a random game. Ties count half."""
    signs = [np.sign(a[..., :, None] - b[..., None, :]) for a, b in zip(first, second, strict=True)]
    return np.asarray((1 + np.mean([game.mean((-1, -2)) for game in signs], 0)) / 2)


AGGREGATES: dict[str, Callable[[Scores], Array]] = {
    "IQM": interquartile_mean,
    "Median": median,
    "Mean": mean,
    "Optimality gap": optimality_gap,
}


def estimate(statistic: Callable[..., Array], *samples: Scores) -> Estimate:
    """Computes a stratified percentile bootstrap, which resamples the seeds within each game."""
    value, rng = statistic(*samples), np.random.default_rng(0)
    if all(len(game) == 1 for scores in samples for game in scores):
        return Estimate(value, value * np.nan, value * np.nan)
    drawn = [[rng.choice(game, (RESAMPLES, len(game))) for game in scores] for scores in samples]
    return Estimate(value, *np.percentile(statistic(*drawn), [2.5, 97.5], axis=0))


def band(curves: Array) -> Estimate:
    """Averages (seeds, points) curves over seeds, with Student's interval or the seeds' range.

    A bootstrap of so few values would be far too narrow.
    """
    seeds, value = len(curves), curves.mean(0)
    if seeds == 1:
        return Estimate(value, value * np.nan, value * np.nan)
    if seeds < FEWEST_FOR_AN_INTERVAL:
        return Estimate(value, curves.min(0), curves.max(0))
    # The 97.5th percentile of t, as a series in 1 / (seeds - 1). It is within 0.1% from 5 seeds on.
    t = np.polyval([1.5895, 2.5558, 2.8225, 2.3723, 1.96], 1 / (seeds - 1))
    half = t * curves.std(0, ddof=1) / np.sqrt(seeds)
    return Estimate(value, value - half, value + half)


def interquartile_band(curves: Scores) -> Estimate:
    """The IQM at each point of (points, seeds) curves. The bootstrap resamples whole curves.

    A resample only reweighs the runs, so each point is sorted once and not for each resample.
    """
    value, rng = interquartile_mean(curves), np.random.default_rng(0)
    seeds = [game.shape[-1] for game in curves]
    if max(seeds) == 1:
        return Estimate(value, value * np.nan, value * np.nan)
    counts = np.hstack([rng.multinomial(n, [1 / n] * n, RESAMPLES // 2) for n in seeds])
    weights, values = counts * _run_weights(curves), np.hstack(list(curves))
    drawn = [_middle_mean(np.sort(point), weights[:, point.argsort()]) for point in values]
    return Estimate(value, *np.percentile(drawn, [2.5, 97.5], axis=1))


def _run_weights(scores: Scores) -> Array:
    return np.concatenate([np.full(g.shape[-1], 1 / g.shape[-1] / len(scores)) for g in scores])


def _middle_mean(ascending: Array, weights: Array) -> Array:
    runs, upper = weights.shape[-1], weights.cumsum(-1)
    cut = runs // 4 / runs  # a trimmed mean drops only whole runs
    kept = upper.clip(cut, 1 - cut) - (upper - weights).clip(cut, 1 - cut)
    return np.asarray((ascending * kept).sum(-1) / (1 - 2 * cut))
