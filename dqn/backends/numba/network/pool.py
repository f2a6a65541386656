"""A max-pool and then `FlattenWithLargest`, on the distinct rows of a feature map."""

import numpy as np
import torch

from dqn.backends.jit import kernel, read, write
from dqn.backends.numba.network.buffers import empty, grid_offsets
from dqn.types import Array


class Pool:
    """Takes the rows of a map of `size`, with the places where they stand."""

    def __init__(
        self, capacity: int, size: tuple[int, int], channels: int, side: int, stride: int
    ) -> None:
        down, across = ((length - side) // stride + 1 for length in size)
        self._corners = grid_offsets((down, stride * size[1]), (across, stride))
        self._offsets = grid_offsets((side, size[1]), (side, 1))
        shape = (capacity, down * across + 1, channels)
        self._largest, self._gradient = empty(*shape), empty(*shape)
        self._sources = empty(*shape, dtype=torch.int32)

    def forward(self, rows: Array, places: Array) -> Array:
        self._count = len(places)
        _pool_rows(rows, places, self._corners, self._offsets, self._largest, self._sources)
        return self._largest[: self._count].reshape(self._count, -1)

    @property
    def gradient(self) -> Array:
        return self._gradient[: self._count].reshape(self._count, -1)

    def backward(self, into: Array) -> None:
        into.fill(0)
        _unpool_rows(self._gradient[: self._count], self._sources, into)


@kernel(
    read("float32", 2),
    read("int32", 2),
    *[read("int64")] * 2,
    write("float32", 3),
    write("int32", 3),
)
def _pool_rows(
    rows: Array, places: Array, corners: Array, offsets: Array, largest: Array, sources: Array
) -> None:
    """Finds each channel's largest value and its row, in each window and then in all of them."""
    for sample in range(len(places)):
        whole, whole_source = largest[sample, -1], sources[sample, -1]
        for window in range(len(corners)):
            best, source = largest[sample, window], sources[sample, window]
            for at in range(len(offsets)):
                number = places[sample, np.uint64(corners[window] + offsets[at])]
                row = rows[np.uint32(number)]
                for k in range(len(best)):
                    keeps = (at > 0) & ((best[k] >= row[k]) | np.isnan(best[k]))
                    best[k], source[k] = (best[k], source[k]) if keeps else (row[k], number)
            for k in range(len(best)):
                keeps = (window > 0) & ((whole[k] >= best[k]) | np.isnan(whole[k]))
                whole[k] = whole[k] if keeps else best[k]
                whole_source[k] = whole_source[k] if keeps else source[k]


@kernel(read("float32", 3), read("int32", 3), write("float32", 2))
def _unpool_rows(gradient: Array, sources: Array, rows: Array) -> None:
    """The gradient of `_pool_rows`. It is added to `rows`."""
    for sample in range(len(gradient)):
        for window in range(gradient.shape[1]):
            for k in range(gradient.shape[2]):
                rows[np.uint32(sources[sample, window, k]), k] += gradient[sample, window, k]
