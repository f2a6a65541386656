"""The data that the parts hand to each other."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
State = dict[str, Any]
"""Nested dicts and lists of arrays and JSON values: all that a checkpoint can hold."""
PartKind = Literal["screen", "image", "grid", "symbols", "vector", "discrete", "mask"]
ALIGNMENT = 8  # bytes, so that each part of a packed frame can be read in place
LAST_STEP = 2  # the numbers that `last_steps` gives for each step


@dataclass(frozen=True)
class Part:
    """One array of an observation, as it is stored: (channels, height, width), or flat.

    A screen is greyed, cropped and resized, and an image is not. A grid holds numbers. Symbols, in
    a grid, and discrete values, in a row, are `count` whole numbers from `low`.
    """

    path: tuple[str | int, ...]  # the keys that lead to it through a Dict or a Tuple
    kind: PartKind
    shape: tuple[int, ...]
    dtype: str
    divisor: float = 1.0  # brings its numbers to about 1
    low: int = 0
    count: int = 0
    channels_last: bool = False  # in the env's own array
    prestacked: bool = False  # whether the env's own array holds several steps

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path))

    @property
    def is_picture(self) -> bool:
        return self.kind in ("screen", "image")

    @property
    def is_single_picture(self) -> bool:
        return self.is_picture and self.shape[0] in (1, 3) and not self.prestacked

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def arrange(self, values: Array) -> Array:
        """Turns the env's own array into a new one of this shape and dtype. It resizes nothing."""
        values = values.swapaxes(-1, -2).swapaxes(-2, -3) if self.channels_last else values
        if values.dtype == self.dtype:
            return values.copy().reshape(self.shape)
        with np.errstate(over="ignore"):  # an overflow gives inf, which the guards catch
            return np.array(values, self.dtype, order="C").reshape(self.shape)


def byte_spans(parts: Sequence[Part]) -> tuple[list[slice], int]:
    """Returns where each part lies in a packed frame, and that frame's size."""
    spans, size = [], 0
    for part in parts:
        spans.append(slice(size, size + part.nbytes))
        size += math.ceil(part.nbytes / ALIGNMENT) * ALIGNMENT
    return spans, size


@dataclass(frozen=True)
class EnvSpec:
    """What an env shows and accepts. A frame is (channels, height, width), or a flat vector.

    A frame of several parts is packed as bytes, with any mask of the legal actions last.
    """

    frame_shape: tuple[int, ...]
    dtype: str
    stack: int
    action_names: tuple[str, ...]
    zero_padding: bool = False
    parts: tuple[Part, ...] = ()  # empty for a lone screen or a lone vector of float32

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return (self.stack * self.frame_shape[0], *self.frame_shape[1:])

    @property
    def num_actions(self) -> int:
        return len(self.action_names)

    @property
    def is_image(self) -> bool:
        """Whether an observation is one array of pixels from 0 to 255."""
        if not self.parts:
            return len(self.frame_shape) == 3
        return (
            not self.is_packed
            and self.has_picture
            and (self.dtype, self.parts[0].divisor) == ("uint8", 255)
        )

    @property
    def has_picture(self) -> bool:
        return any(part.is_picture for part in self.seen_parts)

    @property
    def is_packed(self) -> bool:
        return len(self.parts) > 1

    @property
    def is_masked(self) -> bool:
        return self.is_packed and self.parts[-1].kind == "mask"

    @property
    def seen_parts(self) -> tuple[Part, ...]:
        """The parts that the encoder reads. A lone screen or vector counts as one."""
        if self.parts:
            return self.parts[:-1] if self.is_masked else self.parts
        if self.is_image:
            return (Part((), "screen", self.frame_shape, self.dtype, 255.0),)
        return (Part((), "vector", self.frame_shape, self.dtype),)

    @property
    def spans(self) -> list[slice]:
        return self._spans

    @cached_property
    def _spans(self) -> list[slice]:
        return byte_spans(self.parts)[0]

    def stacked_shape(self, part: Part) -> tuple[int, ...]:
        return (self.stack * part.shape[0], *part.shape[1:])

    def unpack(self, observations: Array) -> list[Array]:
        """Returns each part of a batch of observations or frames, with the oldest step first."""
        if not self.is_packed:
            return [observations]
        count = len(observations)
        frames = observations.reshape(count, -1, *self.frame_shape)
        return [
            frames[:, :, span].view(part.dtype).reshape(count, -1, *part.shape[1:])
            for part, span in zip(self.parts, self.spans, strict=True)
        ]

    def legal_actions(self, observations: Array) -> Array:
        """Returns (batch, actions) booleans, which are all true for an env without a mask."""
        if not self.is_masked:
            return np.ones((len(observations), self.num_actions), bool)
        legal: Array = observations[:, -self.frame_shape[0] :][:, self.spans[-1]] != 0
        return legal

    def random_actions(self, observations: Array, rng: np.random.Generator) -> Array:
        """Draws one of each observation's legal actions, all with the same chance."""
        if not self.is_masked:
            return rng.integers(self.num_actions, size=len(observations))
        legal = self.legal_actions(observations)
        actions: Array = np.where(legal, rng.random(legal.shape), -1).argmax(axis=1)
        return actions


class Episode(NamedTuple):
    """One whole game."""

    env: int
    score: float  # raw
    length: int  # agent steps
    truncated: bool
    digest: int  # equal for games that showed the same frames
    capped: bool = False  # truncated by preprocessing.max_episode_frames, and not by the env
    stuck: bool = False  # ended by an evaluation, as the policy would have looped until the cap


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
    stepped: int = 0  # how many envs were not idle
    potentials: Array | None = None  # (2, envs): shaping's, of the states before and after the step
    memories: Array | None = None  # (envs, state_size): the network's states for `frames`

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


def last_steps(actions: Array, rewards: Array) -> Array:
    """What a memory is told of a step: 1 + the action's index, and the reward. Zeros mean none."""
    return np.stack([actions + 1, rewards], -1, dtype=np.float32, casting="unsafe")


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
    history: dict[str, Array] | None = None  # what a network with memory reads the states with
