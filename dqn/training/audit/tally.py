"""Counts the actions, rewards and episode ends in a stretch of play."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from dqn.replay import ReplayBuffer
from dqn.replay.frames import NO_FRAME

COMPARED_STEPS = 1_000


@dataclass
class Tally:
    actions: Counter[int] = field(default_factory=Counter)
    rewards: Counter[float] = field(default_factory=Counter)  # before clipping
    terminations: int = 0  # where the bootstrap is cut, which a lost life may do too
    truncations: int = 0
    lost_lives: int = 0
    compared: int = 0  # steps whose frame was compared with the one before ...
    changed: int = 0  # ... and differed

    @property
    def steps(self) -> int:
        return self.actions.total()

    @classmethod
    def of(cls, replay: ReplayBuffer) -> Self:
        frames, windows = replay.frames, replay.windows
        held = windows[np.arange(windows.first, windows.end)]
        ids, first = np.unique(held["last_frame"], return_index=True)
        # The frames from before a full ring's oldest slot are kept only for its stacks.
        steps = frames.steps[np.arange(ids[0] if windows.first else frames.first, frames.end)]
        steps, ends = steps[steps["previous"] != NO_FRAME], held[first]
        some = ids[:: max(1, len(ids) // COMPARED_STEPS)]
        differs = frames.observations(some) != frames.observations(frames.steps[some]["previous"])
        return cls(
            Counter(steps["action"].tolist()),
            Counter(steps["reward"].tolist()),
            int(ends["terminated"].sum()),
            int(ends["truncated"].sum()),
            int(steps["life_lost"].sum()),
            len(some),
            int(differs.reshape(len(some), frames.spec.stack, -1)[:, -1].any(-1).sum()),
        )
