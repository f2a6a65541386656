"""Computes one run's scores from its episodes."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dqn.runs.discovery import StoredRun
from dqn.runs.episodes import COLUMNS
from dqn.settings import Settings
from dqn.types import Array

FINAL_SHARE = 0.1  # the final training score averages this last share of a run
WINDOW_SHARE = 0.05  # each point of a training curve averages this share of a run


class Budget(NamedTuple):
    steps: float
    minutes: float  # whichever of the two did not end the run is infinite

    def __str__(self) -> str:
        return f"{self.steps:,} steps" if self.steps < math.inf else f"{self.minutes:g} minutes"


@dataclass(frozen=True, eq=False)
class Result:
    run: StoredRun
    settings: Settings
    episodes: Array = field(default_factory=lambda: np.empty(0, COLUMNS))

    @property
    def budget(self) -> Budget:
        runner = self.settings.runner
        if self.run.summary.get("stopped_by") == "max_minutes" and runner.max_minutes:
            return Budget(math.inf, runner.max_minutes)
        return Budget(runner.total_steps, math.inf)

    @cached_property
    def training(self) -> Array:
        episodes: Array = self.episodes[self.episodes["phase"] == "train"]
        return episodes

    @cached_property
    def evaluations(self) -> Array:
        """Returns one row per evaluation, with the mean of its episodes as the score."""
        episodes = self.episodes[self.episodes["phase"] == "eval"]
        _, first, counts = np.unique(episodes["step"], return_index=True, return_counts=True)
        rows: Array = episodes[first]
        if len(rows):
            rows["score"] = np.add.reduceat(episodes["score"], first) / counts
        return rows

    @property
    def final_evaluation(self) -> float | None:
        """Returns None if the run was not evaluated at its last step."""
        rows = self.evaluations
        return (
            float(rows["score"][-1]) if len(rows) and rows["step"][-1] >= self.run.steps else None
        )

    @property
    def best_evaluation(self) -> float | None:
        return float(self.evaluations["score"].max()) if len(self.evaluations) else None

    @property
    def final_training(self) -> float | None:
        episodes = self.training
        late = (episodes["step"] > (1 - FINAL_SHARE) * self.run.steps).sum()
        return (
            float(episodes["score"][-max(late, self.min_episodes) :].mean())
            if len(episodes)
            else None
        )

    @property
    def min_episodes(self) -> int:
        """A training mean covers at least one episode per env, as long episodes end in bursts."""
        return self.settings.runner.num_envs

    def positions(self, rows: Array, axis: str) -> Array:
        """Returns where `rows` lie on the axis `frames`, or on the axis `time` in seconds."""
        if axis == "time":
            return rows["seconds"]
        skip = self.settings.preprocessing.frame_skip if self.settings.env.is_atari else 1
        return np.asarray(rows["step"] * float(skip))

    def training_curve(self, axis: str, points: Array) -> Array:
        """Returns the mean score of the episodes that ended just before each point."""
        positions, sums = (
            self.positions(self.training, axis),
            np.append(0, self.training["score"].cumsum()),
        )
        ends = positions.searchsorted(points, "right")
        starts = positions.searchsorted(points - WINDOW_SHARE * points[-1], "right")
        starts = np.minimum(starts, ends - self.min_episodes).clip(0)
        return np.asarray((sums[ends] - sums[starts]) / (ends - starts))
