"""The report's statistics, against rliable's and against known answers."""

import numpy as np
import pytest
from rliable import metrics
from scipy import stats

from dqn.analysis import statistics

THEIRS = {
    "IQM": metrics.aggregate_iqm,
    "Median": metrics.aggregate_median,
    "Mean": metrics.aggregate_mean,
    "Optimality gap": metrics.aggregate_optimality_gap,
}


@pytest.mark.parametrize("seed", range(20))
def test_point_estimates_equal_rliables(seed):
    rng = np.random.default_rng(seed)
    games = rng.integers(1, 8)
    first, second = (rng.lognormal(size=(rng.integers(1, 7), games)).round(1) - 0.5 for _ in "ab")
    for name, theirs in THEIRS.items():
        assert statistics.AGGREGATES[name](list(first.T)) == pytest.approx(theirs(first))
    chance = statistics.improvement(list(first.T), list(second.T))
    assert chance == pytest.approx(metrics.probability_of_improvement(first, second))
    thresholds = np.linspace(-1, 3, 9)
    expected = [(first > threshold).mean() for threshold in thresholds]
    assert statistics.profile(list(first.T), thresholds) == pytest.approx(expected)


@pytest.mark.parametrize("name", THEIRS)
def test_intervals_equal_scipys_stratified_bootstrap_of_rliables_function(name):
    scores = list(np.random.default_rng(0).normal(np.arange(5)[:, None] / 3, 0.3, (5, 6)))
    ours = statistics.estimate(statistics.AGGREGATES[name], scores)
    low, high = stats.bootstrap(
        scores,
        lambda *games: THEIRS[name](np.transpose(games)),
        n_resamples=1500,
        method="percentile",
        rng=1,
    ).confidence_interval
    assert (ours.low, ours.high) == pytest.approx((low, high), abs=0.1 * (high - low))


def test_a_game_with_more_seeds_weighs_no_more():
    scores = [np.zeros(2), np.ones(10)]
    for statistic in statistics.AGGREGATES.values():
        assert statistic(scores) == pytest.approx(0.5)
    assert statistics.profile(scores, np.array([0.5])) == pytest.approx(0.5)


def test_one_seed_has_no_interval_and_two_span_theirs():
    assert np.isnan(statistics.estimate(statistics.mean, [np.ones(1), np.zeros(1)]).low)
    assert np.isnan(statistics.band(np.ones((1, 3))).high).all()
    assert np.array_equal(statistics.band(np.array([[0.0, 2], [4, 2]])), [[2, 2], [0, 2], [4, 2]])


@pytest.mark.parametrize("seeds", [(3, 3, 3), (2, 5, 3, 4)])
def test_the_iqm_of_curves_is_the_plain_bootstrap_at_each_point(seeds):
    rng = np.random.default_rng(0)
    curves = [rng.normal(game, 1, (3, count)) for game, count in enumerate(seeds)]
    found = np.array(statistics.interquartile_band(curves))
    for point in range(3):
        plain = statistics.estimate(statistics.interquartile_mean, [game[point] for game in curves])
        assert found[0, point] == pytest.approx(plain.value)
        assert found[1:, point] == pytest.approx(
            np.array(plain[1:]), abs=0.1 * (plain.high - plain.low)
        )


@pytest.mark.parametrize("seeds", [5, 6, 10, 50])
def test_the_band_of_a_curve_is_students_interval(seeds):
    curves = np.random.default_rng(0).normal(size=(seeds, 3))
    expected = stats.t.interval(0.95, seeds - 1, curves.mean(0), stats.sem(curves))
    assert np.array(statistics.band(curves)[1:]) == pytest.approx(np.array(expected), abs=2e-3)
