"""One run's scores, from its games."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dqn.runs.discovery import StoredRun
from dqn.runs.episodes import COLUMNS
from dqn.settings import Settings
from dqn.types import Array

FINAL_SHARE = 0.1  # of a run, for its final training score
WINDOW_SHARE = 0.05  # of a run, for each point of a training curve


class Budget(NamedTuple):
    steps: float
    minutes: float  # whichever of the two did not end the run is infinite

    def __str__(self) -> str:
        return f"{self.steps:,} steps" if self.steps < math.inf else f"{self.minutes:g} minutes"


@dataclass(frozen=True, eq=False)
class Result:
    run: StoredRun
    settings: Settings
    games: Array = field(default_factory=lambda: np.empty(0, COLUMNS))

    @property
    def budget(self) -> Budget:
        runner = self.settings.runner
        if self.run.summary.get("stopped_by") == "max_minutes" and runner.max_minutes:
            return Budget(math.inf, runner.max_minutes)
        return Budget(runner.total_steps, math.inf)

    @cached_property
    def training(self) -> Array:
        games: Array = self.games[self.games["phase"] == "train"]
        return games

    @cached_property
    def evaluations(self) -> Array:
        """A row for each, with its games' mean as the score."""
        games = self.games[self.games["phase"] == "eval"]
        _, first, counts = np.unique(games["step"], return_index=True, return_counts=True)
        rows: Array = games[first]
        if len(rows):
            rows["score"] = np.add.reduceat(games["score"], first) / counts
        return rows

    @property
    def final_evaluation(self) -> float | None:
        """None also if evaluation was switched off before the end."""
        rows = self.evaluations
        return (
            float(rows["score"][-1]) if len(rows) and rows["step"][-1] >= self.run.steps else None
        )

    @property
    def best_evaluation(self) -> float | None:
        return float(self.evaluations["score"].max()) if len(self.evaluations) else None

    @property
    def final_training(self) -> float | None:
        games = self.training
        late = (games["step"] > (1 - FINAL_SHARE) * self.run.steps).sum()
        return float(games["score"][-max(late, self.fewest_games) :].mean()) if len(games) else None

    @property
    def fewest_games(self) -> int:
        """For a training mean. Envs in lockstep end long games together, and then none."""
        return self.settings.runner.num_envs

    def places(self, rows: Array, axis: str) -> Array:
        """Where `rows` lie on the axis `frames` or `time`, which is in seconds."""
        if axis == "time":
            return rows["seconds"]
        skip = self.settings.preprocessing.frame_skip if self.settings.env.is_atari else 1
        return np.asarray(rows["step"] * float(skip))

    def training_curve(self, axis: str, points: Array) -> Array:
        """The mean of the games that ended just before each point."""
        places, sums = (
            self.places(self.training, axis),
            np.append(0, self.training["score"].cumsum()),
        )
        ends = places.searchsorted(points, "right")
        starts = places.searchsorted(points - WINDOW_SHARE * points[-1], "right")
        starts = np.minimum(starts, ends - self.fewest_games).clip(0)
        return np.asarray((sums[ends] - sums[starts]) / (ends - starts))
