"""One published agent's curves on one game."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dqn.errors import ConfigError
from dqn.settings.games import find_game, squash
from dqn.types import Array

NEAR_ENOUGH = 0.01  # as a share of the budget, so that 199M frames stand for 200M
Points = Sequence[tuple[float, float]]  # of one seed, as (frames, score)


@dataclass(frozen=True, eq=False)
class Series:
    agent: str
    game: str
    phase: str  # training or evaluation
    seeds: list[Array]  # each is (2, points): ascending frames, and scores
    source: str
    rules: Mapping[str, Any] = field(default_factory=dict)  # what is known of its protocol
    window_frames: float | None = None  # each score averages this many frames before its point
    credit: str = ""

    @property
    def frames(self) -> Array:
        return np.unique(np.concatenate([frames for frames, _ in self.seeds]))

    def scores(self, points: Array) -> Array:
        """Interpolates (seeds, points) scores, which are NaN where a seed has no data."""
        return np.array([np.interp(points, x, y, np.nan, np.nan) for x, y in self.seeds])

    def nearest(self, frames: float) -> float:
        """`frames` itself if a seed covers it, or else the closest published point."""
        if np.isfinite(self.scores(np.array([frames]))).any():
            return frames
        return float(self.frames[np.abs(self.frames - frames).argmin()])

    def reaches(self, frames: float) -> bool:
        return abs(self.nearest(frames) - frames) <= NEAR_ENOUGH * frames

    def at(self, frames: float) -> Array:
        """Each seed's score at the nearest point."""
        scores = self.scores(np.array([self.nearest(frames)]))
        return np.asarray(scores[np.isfinite(scores)])


def as_seed(points: Points) -> Array:
    return np.array(sorted(points), float).T


def seeds_by_repetition(points: Points) -> list[Array]:
    """For data that names no seed: the nth score at each point belongs to the nth seed."""
    seeds: list[list[tuple[float, float]]] = []
    seen: dict[float, int] = {}
    for frames, score in points:
        seen[frames] = seed = seen.get(frames, -1) + 1
        if seed == len(seeds):
            seeds.append([])
        seeds[seed].append((frames, score))
    return [as_seed(seed) for seed in seeds]


def game_key(name: str) -> str:
    """The same for all spellings of a game, such as `ms_pacman` and `MsPacmanNoFrameskip-v4`."""
    try:
        return squash(find_game(name) or name)
    except ConfigError:  # a multi-player game, which no run can have
        return squash(name)
