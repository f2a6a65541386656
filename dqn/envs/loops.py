"""Finds an episode in which a fixed policy goes round a loop that it will never leave."""

from collections import Counter
from collections.abc import Callable

from dqn.envs.player import Snapshot
from dqn.types import Array, Episode

QUIET_STEPS = 500  # shorter episodes cost nothing to watch
LAPS = 500
LAPS_WITH_DRAWS = 4_000  # Gymnasium's grids draw a number even for a move that is certain
MOST_OBSERVATIONS = 1_000


class LoopWatch:
    """Watches one episode. Observations that repeat prove nothing, so it also looks into the env.

    An env that counts its steps, or whose state Python cannot read, is never taken for stuck.
    """

    def __init__(self, look: Callable[[], Snapshot], cap: int) -> None:
        self._look, self._cap = look, cap
        self._steps = self._seen = 0
        self._outcomes: dict[int, tuple[int, float]] = {}
        self._laps = Counter[int]()
        self._due = LAPS
        self._lap_start: tuple[int, Snapshot] | None = None

    def step(self, observation: Array, reward: float, explored: bool) -> Episode | None:
        """Returns the episode once it is stuck, with the score that it would have at the cap."""
        self._steps += 1
        if self._steps < QUIET_STEPS:
            return None
        before, self._seen = self._seen, hash(observation.tobytes())
        seen, outcome = self._seen, (self._seen, reward)
        if explored:
            self._lap_start = None
            return None
        repeats = self._outcomes.setdefault(before, outcome) == outcome
        if not repeats or len(self._outcomes) > MOST_OBSERVATIONS:
            self._outcomes, self._laps, self._lap_start = {}, Counter(), None
        self._laps[seen] += 1
        if self._lap_start is None:
            if self._laps[seen] >= self._due:
                self._lap_start = (seen, self._look())
        elif self._lap_start[0] == seen:
            start, end, laps = self._lap_start[1], self._look(), self._laps[seen]
            self._lap_start, self._due = None, 2 * laps
            by_chance = start.generators != end.generators and laps < LAPS_WITH_DRAWS
            if end.state is not None and start.state == end.state and not by_chance:
                return self._ended(start.episode, end.episode)
        return None

    def _ended(self, start: Episode, end: Episode) -> Episode:
        laps_left = (self._cap - end.length) / (end.length - start.length)
        score = end.score + laps_left * (end.score - start.score)
        return end._replace(score=score, truncated=True, stuck=True)
