"""Watches a run's memory, as its frames may get far busier than those of the estimate."""

import logging

import psutil

from dqn.errors import DqnError
from dqn.support import hardware
from dqn.support.terminal import size
from dqn.training.loop import Runner

CHECK_SECONDS = 0.25
RESERVE_BYTES = 130e6  # for a save, which copies the replay piece by piece
CHECKS_AHEAD = 4
LEAST_GROWTH_BYTES = 1e6
SAMPLE_BYTES = 16e6  # of the replay's growth, which comes in whole blocks
logger = logging.getLogger(__name__)


class MemoryWatch:
    def __init__(self, runner: Runner) -> None:
        self._runner, self._process = runner, psutil.Process()
        self._checked = 0.0
        self._peak: tuple[int, int] | None = None  # of the process, and of the replay alone
        self._sample: tuple[int, int] | None = None  # the replay's bytes and transitions
        self._samples_too_large = 0

    def shortage(self, now: float) -> DqnError | None:
        """The error to stop with after a save. Only a run that grows is ever stopped."""
        if now - self._checked < CHECK_SECONDS:
            return None
        self._checked, replay = now, self._runner.replay
        used = (self._process.memory_info().rss, replay.nbytes)
        peak = self._peak = self._peak or used
        self._sample = self._sample or (replay.nbytes, replay.size)
        if (growth := max(used[0] - peak[0], used[1] - peak[1])) < LEAST_GROWTH_BYTES:
            return None
        self._peak = (max(used[0], peak[0]), max(used[1], peak[1]))
        free = hardware.free_memory_bytes()
        self._warn_if_the_replay_will_not_fit(free)
        # The process's own jumps, as at the first update, say nothing of what is to come.
        if free > RESERVE_BYTES + CHECKS_AHEAD * min(growth, max(used[1] - peak[1], SAMPLE_BYTES)):
            return None
        return DqnError(
            f"Memory is running out: {size(free)} is free, and the run takes {size(used[0])}, of "
            f"which its replay has {size(replay.nbytes)}. It was saved first. Resume it with more "
            "memory free, or begin a new run with warm_start= and a lower buffer.capacity."
        )

    def _warn_if_the_replay_will_not_fit(self, free: int) -> None:
        assert self._sample
        runner, replay = self._runner, self._runner.replay
        grown, added = replay.nbytes - self._sample[0], replay.size - self._sample[1]
        if grown < SAMPLE_BYTES or added <= 0:
            return
        self._sample = (replay.nbytes, replay.size)
        steps_left = runner.settings.runner.total_steps - runner.progress.steps
        needed = grown / added * min(replay.capacity - replay.size, steps_left)
        self._samples_too_large += needed > free
        # The first may still have some of the quiet frames, and would advise too large a capacity.
        if needed > free and self._samples_too_large == 2:
            logger.warning(
                "A step now takes %s in the replay, which at that rate needs %s more, and %s is "
                "free. The run will save and stop before memory runs out. A buffer.capacity of "
                "about %d would fit.",
                *(size(grown / added), size(needed), size(free)),
                round(replay.size + 0.8 * max(0, free - RESERVE_BYTES) * added / grown, -2),
            )
