"""Ends a run that has reached its goal."""

from collections.abc import Sequence
from dataclasses import dataclass

from dqn.training.callbacks.base import Callback, LiveRun
from dqn.types import Episode


@dataclass
class StopAtScore(Callback):
    goal: float

    def after_evaluation(self, run: LiveRun, score: float, episodes: Sequence[Episode]) -> None:
        if score >= self.goal:
            run.stop(f"the evaluation's mean of {score:g} reached {self.goal:g}")
