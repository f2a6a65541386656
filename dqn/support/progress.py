"""Tracks how far a run has come, and where its time went."""

import time
from collections import defaultdict
from dataclasses import dataclass

from dqn.types import State


@dataclass
class Progress:
    steps: int = 0
    iteration: int = 0
    iteration_start: int = 0  # the step at which this iteration began
    fill_start: int = 0  # the step at which the replay was last empty
    rewards: int = 0  # how many steps had one
    learning_steps: int = 0  # steps after the warm-up ...
    learning_seconds: float = 0.0  # ... and their time, without evaluating and saving

    @property
    def steps_per_second(self) -> float | None:
        return self.learning_steps / self.learning_seconds if self.learning_seconds else None


class Stopwatch:
    """Charges each stretch of wall-clock time to one activity."""

    def __init__(self, started: float | None = None) -> None:
        self._spent: defaultdict[str, float] = defaultdict(float)
        self._last = time.monotonic() if started is None else started

    @property
    def seconds(self) -> float:
        return sum(self._spent.values()) + time.monotonic() - self._last

    def lap(self, activity: str) -> None:
        """Charges the time since the last lap to `activity`."""
        now = time.monotonic()
        self._spent[activity] += now - self._last
        self._last = now

    def spent_on(self, *activities: str) -> float:
        return sum(self._spent.get(activity, 0.0) for activity in activities)

    def shares(self) -> dict[str, float]:
        total = sum(self._spent.values())
        return {activity: spent / total for activity, spent in self._spent.items() if total}

    def state_dict(self) -> State:
        return dict(self._spent)

    def load_state_dict(self, state: State) -> None:
        for activity, spent in state.items():
            self._spent[activity] += spent
