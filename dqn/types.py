"""The data that the parts hand to each other."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

Array = NDArray[Any]
State = dict[str, Any]
"""Nested dicts and lists of arrays and JSON values: all that a checkpoint can hold."""


@dataclass(frozen=True)
class EnvSpec:
    """What an env shows and accepts. A frame is (channels, height, width), or a flat vector."""

    frame_shape: tuple[int, ...]
    dtype: str
    stack: int
    action_names: tuple[str, ...]
    zero_padding: bool = False

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return (self.stack * self.frame_shape[0], *self.frame_shape[1:])

    @property
    def num_actions(self) -> int:
        return len(self.action_names)

    @property
    def is_image(self) -> bool:
        return len(self.frame_shape) == 3


class Episode(NamedTuple):
    """One whole game."""

    env: int
    score: float  # raw
    length: int  # agent steps
    truncated: bool
    digest: int  # equal for games that showed the same frames


class PackedFrames(NamedTuple):
    """Frames as the replay stores them, end to end."""

    data: bytes
    sizes: Array


@dataclass
class VectorStep:
    """One step of N envs. Where an episode ended, `frames` holds the first frame of the next."""

    frames: Array
    rewards: Array  # raw
    terminated: Array
    truncated: Array
    life_lost: Array
    bad_reward: Array  # the reward was not finite, and reads 0
    bad_observation: Array  # the observation was not finite: no transition, and a new episode
    final_frames: dict[int, Array] = field(default_factory=dict)
    episodes: list[Episode] = field(default_factory=list)
    packed: PackedFrames | None = None  # `reached_frames`, if the workers have compressed them

    @property
    def restarted(self) -> Array:
        restarted: Array = self.terminated | self.truncated | self.bad_observation
        return restarted

    @property
    def reached_frames(self) -> Array:
        """What each env's step led to. Where an episode ended, that is its final frame."""
        frames = self.frames.copy() if self.final_frames else self.frames
        for env, frame in self.final_frames.items():
            frames[env] = frame
        return frames


class Horizon(NamedTuple):
    """How far a batch looks ahead of each state that it draws."""

    n_step: int
    gamma: float
    sequence_steps: int = 0  # single steps that are also returned one by one


@dataclass(frozen=True)
class Batch:
    """Sampled n-step transitions. The flags are the last step's; only `discounts` bootstraps."""

    states: Array
    actions: Array
    rewards: Array
    next_states: Array
    terminated: Array
    truncated: Array
    discounts: Array
    ids: Array  # how many transitions the replay had taken before each of these
    weights: Array | None = None  # importance weights, from prioritized sampling
    # With sequences, these have the shape (batch, steps, ...), and step k starts k after `states`.
    sequence_actions: Array | None = None
    sequence_rewards: Array | None = None
    sequence_states: Array | None = None  # what each step led to
    sequence_terminated: Array | None = None
    sequence_mask: Array | None = None  # false past an episode's end or the newest stored step
