"""Stores each frame once, with the step that led to it and its previous frame."""

import math
from collections.abc import Callable

import numpy as np

from dqn.replay.log import Log
from dqn.replay.pixels import build_pixels
from dqn.types import Array, EnvSpec, State

NO_FRAME = -1
PIECE_BYTES = 32 << 20  # of raw frames: bounds the memory that saving or loading adds
STEP_COLUMNS = [
    ("previous", "i8"),
    ("action", "i4"),
    ("reward", "f4"),
    ("terms", "f4"),  # the sum of the reward terms, which is never clipped
    ("potential_before", "f4"),  # shaping is left to the reader, whose gamma and weight may change
    ("potential_after", "f4"),
    ("life_lost", "?"),
]


class FrameStore:
    def __init__(self, spec: EnvSpec, room: int, compress: bool) -> None:
        self.spec = spec
        self._frame_bytes = math.prod(spec.frame_shape) * np.dtype(spec.dtype).itemsize
        self.pixels = build_pixels(self._frame_bytes, room, compress)
        self.steps = Log(STEP_COLUMNS, room)
        self.piece_rows = max(1, min(PIECE_BYTES // self._frame_bytes, Log.piece_rows))
        self.listeners: list[Callable[[Array], None]] = []
        """Each gets the raw frames of every `append`, which saves it decoding them."""

    @property
    def first(self) -> int:
        return self.steps.first

    @property
    def end(self) -> int:
        return self.steps.end

    @property
    def nbytes(self) -> int:
        return self.pixels.nbytes + self.steps.nbytes

    @property
    def used_bytes(self) -> int:
        """`nbytes` without the room that is not filled yet."""
        return self.pixels.used_bytes + self.steps.nbytes

    def append(self, frames: Array, previous: Array, **steps: Array) -> Array:
        """Stores frames with their `STEP_COLUMNS`, and returns their ids."""
        self.append_pixels(frames, previous)
        return self.steps.append(previous=previous, **steps)

    def append_pixels(self, frames: Array, previous: Array) -> None:
        """Half of `append`. The caller then adds as many rows to `steps`."""
        raw = np.ascontiguousarray(frames, self.spec.dtype)
        self.pixels.append(raw.view(np.uint8).reshape(-1, self._frame_bytes), previous.tolist())
        for listener in self.listeners:
            listener(raw)

    def decode(self, ids: Array) -> Array:
        """Returns single frames, as (len(ids), *frame_shape). `NO_FRAME` gives zeros."""
        frames, (rows,) = np.empty((len(ids), self._frame_bytes), np.uint8), (ids >= 0).nonzero()
        self.pixels.decode_into(ids[rows], frames, rows)
        frames[ids == NO_FRAME] = 0
        return frames.view(self.spec.dtype).reshape(len(ids), *self.spec.frame_shape)

    def observations(self, newest: Array) -> Array:
        """Returns the stacks that end in the frames `newest`, padded where an episode starts."""
        spec = self.spec
        ids = np.empty((len(newest), spec.stack), np.int64)
        ids[:, -1] = current = newest
        for depth in reversed(range(spec.stack - 1)):
            previous = self.steps[current]["previous"]
            current = np.where(previous == NO_FRAME, current, previous)
            ids[:, depth] = previous if spec.zero_padding else current

        distinct, order = np.unique(ids.ravel(), return_inverse=True)
        return self.decode(distinct).take(order, 0).reshape(len(newest), *spec.observation_shape)

    def forget_before(self, first: int) -> None:
        self.steps.forget_before(first)
        self.pixels.forget_before(first)

    def read_piece(self, start: int, stop: int) -> State:
        return {"steps": self.steps.read_piece(start, stop), **self.pixels.read_piece(start, stop)}

    def load_piece(self, start: int, piece: State, skip: int) -> None:
        self.pixels.load_piece(start, piece, skip)
        self.steps.load_piece(start, piece["steps"], skip)
