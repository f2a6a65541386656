"""Runs the user's sampler, and checks what it draws."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dqn.errors import ConfigError
from dqn.replay.sampling import UniformSampler
from dqn.support.part_state import load_part, save_part
from dqn.support.plugins import blaming, make_part
from dqn.types import Array, State

KEY = "buffer.sampling"


class CustomSampler(UniformSampler):
    """The user's needs only `draw`. It may ask for `rng`, whose state is saved for it."""

    def __init__(self, path: str, options: Mapping[str, Any], seed: int, capacity: int) -> None:
        super().__init__(seed)
        self._path = path
        self.part = make_part(KEY, path, options, rng=self._rng, seed=seed, capacity=capacity)
        if not hasattr(self.part, "draw"):
            raise ConfigError(f"{KEY}={path} needs a method draw(size, count, importance).")

    def written(self, slots: Array) -> None:
        self._tell("written", slots)

    def update(self, slots: Array, errors: Array) -> None:
        self._tell("update", slots, errors)

    def draw(self, size: int, count: int, importance: float) -> tuple[Array, Array | None]:
        with blaming(KEY, self._path):
            drawn = self.part.draw(size, count, importance)
            slots, weights = drawn if isinstance(drawn, tuple) else (drawn, None)
            slots = np.asarray(slots)
            weights = None if weights is None else np.asarray(weights, np.float32)
        shapes = {slots.shape, slots.shape if weights is None else weights.shape}
        if shapes != {(count,)} or slots.dtype.kind not in "iu":
            raise ConfigError(
                f"{KEY}={self._path} drew {slots.dtype} slots and weights of the shapes {shapes}. "
                f"Return {count} whole numbers, or those and {count} weights."
            )
        if slots.min() < 0 or slots.max() >= size:
            raise ConfigError(
                f"{KEY}={self._path} drew slots from {slots.min()} to {slots.max()}. Only those "
                f"from 0 to {size - 1} hold a transition."
            )
        return slots.astype(np.int64), weights

    def state_dict(self, size: int) -> State:
        if isinstance(self.part, UniformSampler):
            return super().state_dict(size) | {"part": self.part.state_dict(size)}
        return super().state_dict(size) | {"part": save_part(self._path, self.part)}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        if isinstance(self.part, UniformSampler):
            self.part.load_state_dict(state["part"])
        else:
            load_part(self._path, self.part, state["part"])

    def _tell(self, method: str, *arguments: Array) -> None:
        if hasattr(self.part, method):
            with blaming(KEY, self._path):
                getattr(self.part, method)(*arguments)
