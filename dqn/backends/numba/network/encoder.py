"""A stack of convolutions that computes each distinct window once.

A feature map is its distinct rows of channels, with `places`, which says which row stands where.
The first map's rows are cells of pixels, as wide and high as the first convolution's stride.
"""

from abc import ABC, abstractmethod
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from dqn.backends.numba.network import onednn
from dqn.backends.numba.network import patch_kernels as kernels
from dqn.backends.numba.network.buffers import as_array, empty, grid_offsets
from dqn.backends.numba.network.gather_layer import Gather, GatherLayer
from dqn.backends.numba.network.layers import Defer, GradientOf, Layer
from dqn.backends.numba.network.pool import Pool
from dqn.backends.numba.network.structure import Convolution, convolutions, pooling
from dqn.backends.numba.network.tap_layer import TapLayer
from dqn.networks.q_network import QNetwork
from dqn.types import Array

WORD_BYTES = 4


class FeatureMap(NamedTuple):
    rows: Array  # (distinct, channels)
    places: Array  # (batch, height * width)


class Distinct:
    """Finds the distinct windows of a batch. `corners` and `words` are offsets in bytes."""

    def __init__(
        self, capacity: int, corners: Array, words: Array, planes: int = 1, by_place: bool = False
    ) -> None:
        random = np.random.PCG64(len(words)).random_raw
        self._corners, self._words, self._planes = corners, words, planes
        # Odd multipliers, so that windows that differ in one word never share a hash.
        self._multipliers = random(len(words)) | np.uint64(1)
        self._salts = random(len(corners)) * np.uint64(by_place)
        most = capacity * len(corners)
        self._places = empty(capacity, len(corners), dtype=torch.int32)
        self._table = empty(_table_size(most), dtype=torch.int32)
        self._known, self._chosen = empty(most, dtype=torch.uint64), empty(most, dtype=torch.int32)

    def __call__(self, data: Array) -> tuple[Array, Array]:
        """Returns the flat position of each distinct window, and the new map's `places`."""
        places = self._places[: len(data)]
        hashing = (self._corners, self._words, self._planes, self._multipliers, self._salts)
        changes = np.empty(data.shape[1] // self._planes, np.uint8)
        scratch = (changes, self._known, self._table[: _table_size(places.size)])
        count = kernels.number_windows(data, *hashing, *scratch, self._chosen, places)
        return self._chosen[:count], places


def _table_size(keys: int) -> int:
    return 1 << (keys * 5 // 4).bit_length()


class _Border:
    """Pads the last two axes of a batch."""

    def __init__(self, capacity: int, shape: tuple[int, ...], padding: tuple[int, ...]) -> None:
        *self._leading, height, width = shape
        left, right, top, bottom = padding
        self.size = (top + height + bottom, left + width + right)
        self._inside = (..., slice(top, top + height), slice(left, left + width))
        self._capacity, self._needed = capacity, any(padding)
        self._padded: Array | None = None

    def __call__(self, values: Array, fill: int) -> Array:
        """From and to (batch, values of a sample)."""
        if not self._needed:
            return values
        if self._padded is None:
            self._padded = np.full((self._capacity, *self._leading, *self.size), fill, values.dtype)
        padded = self._padded[: len(values)]
        padded[self._inside] = values.reshape(padded[self._inside].shape)
        return padded.reshape(len(values), -1)


class _Cells:
    """Cuts observations into cells, and scales the distinct ones."""

    def __init__(self, network: QNetwork, first: Convolution, capacity: int, depth: int) -> None:
        """`depth` is the bytes in a pixel, which is a uint8 or a float32."""
        spec, scaler = network.spec, network.scaler
        side, channels = first.layer.stride[0], spec.observation_shape[0]
        self._border = _Border(capacity, spec.observation_shape, first.padding)
        height, width = self._border.size
        self.size = (height // side, width // side)
        self._corners = grid_offsets((self.size[0], side * width), (self.size[1], side))
        self._offsets = grid_offsets((side, width), (side, 1), (channels, height * width))
        # The last word of a line may overlap the one before it.
        across = np.minimum(np.arange(0, side * depth, WORD_BYTES), side * depth - WORD_BYTES)
        lines = grid_offsets((channels, height * width), (side, width))
        corners, words = self._corners * depth, np.add.outer(lines * depth, across).ravel()
        self._distinct = Distinct(capacity, corners, words, channels, scaler.normalize)
        self._scale_cells = kernels.scale_cells if depth == 1 else kernels.scale_float_cells
        self._rows = empty(capacity * len(self._corners), len(self._offsets))
        zeros = np.zeros(channels * height * width, np.float32)
        self._mean = scaler.mean.view(-1).numpy() if scaler.normalize else zeros
        self._scale = as_array(scaler.scale)
        damping = (1 - network.settings.still_gain) / spec.stack if spec.stack > 1 else 0.0
        self._stack = (channels, spec.stack, damping)

    def forward(self, observations: Array) -> FeatureMap:
        pixels = self._border(observations.reshape(len(observations), -1), 0)
        chosen, places = self._distinct(pixels.view(np.uint8))
        rows, scale = self._rows[: len(chosen)], self._scale.item()
        self._scale_cells(
            pixels, chosen, self._corners, self._offsets, self._mean, scale, *self._stack, rows
        )
        return FeatureMap(rows, places)


class _Convolution:
    def __init__(
        self,
        parts: Convolution,
        size: tuple[int, int],
        cell: int,
        capacity: int,
        gradient_of: GradientOf | None,
        by_taps: bool,
    ) -> None:
        """A place of its input is `cell` lines of `cell` pixels."""
        side, stride = parts.layer.kernel_size[0] // cell, parts.layer.stride[0] // cell
        self._border = _Border(capacity, size, parts.padding if cell == 1 else (0, 0, 0, 0))
        height, width = self._border.size
        self.size = ((height - side) // stride + 1, (width - side) // stride + 1)
        self._corners = grid_offsets((self.size[0], stride * width), (self.size[1], stride))
        most = capacity * len(self._corners)
        self._on_windows: TapLayer | GatherLayer | None = None
        if max(side, stride) > 1:  # otherwise each distinct row is a window already
            self._on_windows = (
                TapLayer(parts, capacity * size[0] * size[1], most, gradient_of)
                if by_taps
                else GatherLayer(parts, cell, most, gradient_of)
            )
            window = grid_offsets((side, width), (side, 1))
            self._distinct = Distinct(capacity, self._corners * WORD_BYTES, window * WORD_BYTES)
            self._offsets = grid_offsets((side, width), (cell, 0), (side, 1))
            self._lines = grid_offsets((side, 0), (cell, 1), (side, 0)).astype(np.int32)
            self._index, self._cell = empty(most, len(self._offsets), dtype=torch.int32), cell
        self.layer = self._on_windows or Layer(parts.layer, parts.norm, True, most, gradient_of)
        self._gradient = empty(most if gradient_of else 0, self.layer.width)

    def forward(self, rows: Array, places: Array) -> FeatureMap:
        if self._on_windows:
            padded = self._border(places, kernels.PADDING)
            chosen, places = self._distinct(padded.view(np.uint8))
            # The batch bounds it, and not the capacity, which a resume may find different.
            count = min(len(chosen) + -len(chosen) % onednn.BLOCK, places.size)
            if count > onednn.BLOCK and onednn.suits(count, self.layer.depth, self.layer.width):
                chosen = np.resize(chosen, count)  # no place names these, so their gradient is 0
            self._on_windows.index = index = self._index[: len(chosen)]
            kernels.list_windows(
                padded, chosen, self._corners, self._offsets, self._lines, self._cell, index
            )
        return FeatureMap(self.layer.forward(rows), places)

    @property
    def gradient(self) -> Array:
        """Fill this with the gradient of the rows from `forward`, and then call `backward`."""
        return self._gradient[: len(self.layer.outputs)]

    def backward(self, defer: Defer, into: Array | None) -> None:
        self.layer.backward(self.gradient, defer, into)


class Convolutions(ABC):
    """Runs an encoder on a map of `size` cells, each of which is `cell` lines of `cell` pixels."""

    def __init__(
        self,
        encoder: nn.Module,
        size: tuple[int, int],
        cell: int,
        capacity: int,
        gradient_of: GradientOf | None,
    ) -> None:
        self._convolutions: list[_Convolution] = []
        pool = pooling(encoder)
        for parts in convolutions(encoder):
            # Only on a whole screen's map do the windows so far outnumber the rows.
            by_taps = bool(pool) and parts.layer.stride[0] == 1 < parts.layer.kernel_size[0]
            last = _Convolution(parts, size, cell, capacity, gradient_of, by_taps)
            self._convolutions.append(last)
            size, cell = last.size, 1
        features = size[0] * size[1] * last.layer.width
        self._flatten = (
            Pool(capacity, size, last.layer.width, *pool)
            if pool
            else Gather(capacity, features, bool(gradient_of))
        )
        self.flattens = True
        """Otherwise `forward` gives the distinct rows, and `places` says where they stand."""

    @abstractmethod
    def cells(self, inputs: Array) -> FeatureMap: ...

    def forward(self, inputs: Array) -> Array:
        maps = self.cells(inputs)
        for convolution in self._convolutions:
            maps = convolution.forward(*maps)
        self.places = maps.places
        return self._flatten.forward(*maps) if self.flattens else maps.rows

    @property
    def gradient(self) -> Array:
        """Fill this with the gradient of the features, and then call `backward`."""
        return self._flatten.gradient if self.flattens else self._convolutions[-1].gradient

    def backward(self, defer: Defer) -> None:
        stack = self._convolutions
        if self.flattens:
            self._flatten.backward(stack[-1].gradient)
        for depth in reversed(range(len(stack))):
            stack[depth].backward(defer, stack[depth - 1].gradient if depth else None)


class PixelEncoder(Convolutions):
    """Equals `encoder(scaler(observations))`, for up to `capacity` observations."""

    def __init__(self, network: QNetwork, capacity: int, gradient_of: GradientOf | None) -> None:
        blocks = convolutions(network.encoder)
        self._cells_of = cache(partial(_Cells, network, blocks[0], capacity))
        size, cell = self._cells_of(1).size, blocks[0].layer.stride[0]
        super().__init__(network.encoder, size, cell, capacity, gradient_of)

    def cells(self, inputs: Array) -> FeatureMap:
        return self._cells_of(inputs.itemsize).forward(inputs)
