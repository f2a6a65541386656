"""Provides the random and human scores that normalise a game's score.

`atari_scores.csv` holds the random and human scores of the 57 games as DeepMind's DQN Zoo lists
them (`dqn_zoo/atari_data.py`).
"""

import csv
from functools import cache
from importlib.resources import files


@cache
def reference_scores() -> dict[str, tuple[float, float]]:
    """Returns each game's random and human score, by ROM id."""
    table = files("dqn.envs").joinpath("atari_scores.csv").read_text(encoding="utf-8")
    rows = csv.DictReader(table.splitlines())
    return {row["game"]: (float(row["random"]), float(row["human"])) for row in rows}


def human_normalized(game: str, score: float) -> float | None:
    """Maps random play to 0 and the human's score to 1. Returns None if the game has neither."""
    if game not in reference_scores():
        return None
    random, human = reference_scores()[game]
    return (score - random) / (human - random)
