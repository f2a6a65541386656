"""Runs the user's sampler, and checks what it draws."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from dqn.errors import ConfigError
from dqn.replay.sampling import UniformSampler
from dqn.schedules import Stream, derive_seed
from dqn.support.devices import CPU, seeded
from dqn.support.part_state import load_part, save_part
from dqn.support.plugins import blaming, make_part
from dqn.support.watchdog import waiting_for
from dqn.types import Array, State

KEY = "buffer.sampling"


class CustomSampler(UniformSampler):
    """The user's needs only `draw`. It may ask for `rng`, whose state is saved for it."""

    def __init__(self, path: str, options: Mapping[str, Any], seed: int, capacity: int) -> None:
        super().__init__(seed)
        self._path = path
        self._torch_seeds = np.random.default_rng(derive_seed(seed, Stream.PARTS))
        with self._calling():
            self.part = make_part(KEY, path, options, rng=self._rng, seed=seed, capacity=capacity)
        if not hasattr(self.part, "draw"):
            raise ConfigError(f"{KEY}={path} needs a method draw(size, count, importance).")

    def written(self, slots: Array) -> None:
        self._tell("written", slots)

    def update(self, slots: Array, errors: Array) -> None:
        self._tell("update", slots, errors)

    def draw(self, size: int, count: int, importance: float) -> tuple[Array, Array | None]:
        with self._calling():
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
        state = super().state_dict(size) | {"torch_seeds": self._torch_seeds.bit_generator.state}
        if isinstance(self.part, UniformSampler):
            return state | {"part": self.part.state_dict(size)}
        return state | {"part": save_part(self._path, self.part)}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._torch_seeds.bit_generator.state = state["torch_seeds"]
        if isinstance(self.part, UniformSampler):
            self.part.load_state_dict(state["part"])
        else:
            load_part(self._path, self.part, state["part"])

    def _tell(self, method: str, *arguments: Array) -> None:
        if hasattr(self.part, method):
            with self._calling():
                getattr(self.part, method)(*arguments)

    @contextmanager
    def _calling(self) -> Iterator[None]:
        seed = int(self._torch_seeds.integers(2**63))
        with blaming(KEY, self._path), waiting_for(f"The sampler {self._path}"), seeded(CPU, seed):
            yield
