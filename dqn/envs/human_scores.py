"""Statistics of game scores.

`atari_scores.csv` holds the random and human scores of the 57 games as DeepMind's DQN Zoo lists
them (`dqn_zoo/atari_data.py`).
"""

import csv
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

import numpy as np

BOOTSTRAP_SAMPLES = 5_000


@cache
def reference_scores() -> dict[str, tuple[float, float]]:
    """The random and the human score, by ROM id."""
    table = files("dqn.envs").joinpath("atari_scores.csv").read_text(encoding="utf-8")
    rows = csv.DictReader(table.splitlines())
    return {row["game"]: (float(row["random"]), float(row["human"])) for row in rows}


def human_normalized(game: str, score: float) -> float | None:
    """0 is random play and 1 the human's score. None for a game without those."""
    if game not in reference_scores():
        return None
    random, human = reference_scores()[game]
    return (score - random) / (human - random)


def mean_interval(scores: Sequence[float]) -> tuple[float, float] | None:
    """The 95% percentile-bootstrap interval of the mean. One game gives none."""
    if len(scores) < 2:
        return None
    rng, values = np.random.default_rng(0), np.array(scores)
    means = [rng.choice(values, len(values)).mean() for _ in range(BOOTSTRAP_SAMPLES)]
    low, high = np.percentile(means, [2.5, 97.5])
    return float(low), float(high)
