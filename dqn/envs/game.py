"""What the trainer needs from one game."""

from typing import NamedTuple, Protocol

from dqn.types import Array, EnvSpec, State


class GameStep(NamedTuple):
    frame: Array
    reward: float
    terminated: bool = False
    truncated: bool = False
    life_lost: bool = False


class Game(Protocol):
    spec: EnvSpec
    frames_per_second: float
    footage: list[Array] | None  # if set, each step adds the RGB screens that it showed
    screen: Array | None  # what the latest frame was cropped and resized from, if from a picture

    def reset(self) -> GameStep:
        """Start an episode. The reward is what was scored before the first frame."""

    def step(self, action: int) -> GameStep: ...

    def bookmark(self) -> State:
        """Taken just before a `reset`: all that is needed to have that same episode again."""

    def restore(self, bookmark: State) -> None: ...

    def close(self) -> None: ...
