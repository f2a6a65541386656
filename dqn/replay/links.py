"""Forward links between stored frames, for reading further ahead than a slot's window."""

import numpy as np

from dqn.replay.frames import NO_FRAME, FrameStore
from dqn.replay.log import Log
from dqn.types import Array

LINK_COLUMNS = [("next", "i8"), ("terminated", "?"), ("truncated", "?")]


class Links:
    """Derived from the frames and windows when first read, so it is never saved."""

    def __init__(self, frames: FrameStore, windows: Log) -> None:
        self._frames, self._windows = frames, windows
        self._rows = np.zeros(0, LINK_COLUMNS)
        self._frames_seen = self._windows_seen = 0

    @property
    def nbytes(self) -> int:
        return self._rows.nbytes

    def __getitem__(self, frames: Array) -> Array:
        """For each frame: the next one of its env's episode, and whether its step was an end."""
        if (self._frames_seen, self._windows_seen) != (self._frames.end, self._windows.end):
            self._catch_up()
        rows: Array = self._rows.take(frames % len(self._rows))
        return rows

    def _catch_up(self) -> None:
        steps, windows = self._frames.steps, self._windows
        if len(steps) > len(self._rows):
            self._rows = np.zeros(len(steps) * 5 // 4, LINK_COLUMNS)
            self._frames_seen = self._windows_seen = 0
        room = len(self._rows)
        new = np.arange(max(self._frames_seen, steps.first), steps.end)
        self._rows[new % room] = (NO_FRAME, False, False)
        previous = steps[new]["previous"]
        held = previous >= steps.first
        self._rows["next"][previous[held] % room] = new[held]
        closed = windows[np.arange(max(self._windows_seen, windows.first), windows.end)]
        for flag in ("terminated", "truncated"):
            self._rows[flag][closed["last_frame"][closed[flag]] % room] = True
        self._frames_seen, self._windows_seen = steps.end, windows.end
