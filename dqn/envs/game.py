"""Defines what the trainer needs from one game."""

from typing import NamedTuple, Protocol

from dqn.types import Array, EnvSpec, State


class GameStep(NamedTuple):
    frame: Array
    reward: float
    terminated: bool = False
    truncated: bool = False
    life_lost: bool = False
    score: float | None = None  # the env's own reward, if wrappers may have changed `reward`
    capped: bool = False  # whether preprocessing.max_episode_frames is why it is truncated


class Game(Protocol):
    spec: EnvSpec
    frames_per_second: float
    footage: list[Array] | None  # if set, each step adds the RGB screens that it showed

    @property
    def screen(self) -> Array | None:
        """The latest frame before its crop and resize, or None unless a frame is one screen."""

    def reset(self) -> GameStep:
        """Starts an episode. The reward is what was scored before the first frame."""

    def step(self, action: int) -> GameStep: ...

    def picture(self) -> Array:
        """Returns the screen as it is now, in RGB. An env of vectors needs a `render_mode`."""

    def bookmark(self) -> State:
        """Returns the state that makes the next `reset` start the same episode again."""

    def restore(self, bookmark: State) -> None: ...

    def close(self) -> None: ...
