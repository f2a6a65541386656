"""The dense layer after the convolutions. It reads their distinct rows, and skips each 0.

At one place of the feature map, most samples of a batch have the same row, and a ReLU has left much
of it 0. So the weights lie transposed, with those of one input side by side.
"""

from functools import partial

import numpy as np

from dqn.backends.jit import kernel, read, write
from dqn.backends.numba.network.buffers import empty
from dqn.backends.numba.network.encoder import Convolutions
from dqn.backends.numba.network.layers import Defer, GradientOf, Layer
from dqn.networks.layers import Hidden
from dqn.types import Array

SHARED_FROM = 30_000_000  # multiplications; below that, two calls repeat too much of the work
MATRIX, OUT_MATRIX, PLACES = read("float32", 2), write("float32", 2), read("int32", 2)


class MapLayer(Layer):
    """Its inputs are the rows of `encoder`'s map."""

    def __init__(
        self, hidden: Hidden, encoder: Convolutions, capacity: int, gradient_of: GradientOf | None
    ) -> None:
        super().__init__(hidden.dense, hidden.norm, True, capacity, gradient_of)
        self._encoder = encoder
        self._by_row = empty(1 + 4 * capacity, self.width)

    def _multiply_inputs(self) -> Array:
        self.outputs = self._buffer[: len(self._encoder.places)]
        _multiply(self._inputs, self._encoder.places, self._weight, self._by_row, self.outputs)
        return self._bias

    def _differentiate(self, gradient: Array, defer: Defer, into: Array | None, add: bool) -> None:
        assert into is not None
        if not add:
            into.fill(0)
        inputs = (self._inputs, self._encoder.places, self._weight, gradient)
        if (work := gradient.size * self.depth) < SHARED_FROM:
            _differentiate(*inputs, self._by_row, self._weight_gradient, into)
            return
        mine, theirs = np.split(self._by_row[1:], 2)
        defer(partial(_differentiate, *inputs, theirs, self._weight_gradient, into[:0]), work)
        _differentiate(*inputs, mine, self._weight_gradient[:0], into)


@kernel(MATRIX, PLACES, MATRIX, OUT_MATRIX, OUT_MATRIX)
def _multiply(rows: Array, places: Array, weight: Array, products: Array, outputs: Array) -> None:
    """outputs[s] = sum_p rows[places[s, p]] @ (the weights of place p).

    It adds four channels at a time, and then four places, which saves loads and stores.
    """
    channels, width = rows.shape[1], weight.shape[1]
    last_place, slot_of = np.full(len(rows), -1, np.int32), np.empty(len(rows), np.uint32)
    lines, values = np.empty(channels + 4, np.uint32), np.empty(channels + 4, np.float32)
    slots = np.empty((len(places), 4), np.uint32)
    outputs[:], products[0] = 0, 0
    for first in range(0, places.shape[1], 4):
        slots[:], slot = 0, 0
        for place in range(first, min(first + 4, places.shape[1])):
            for sample in range(len(places)):
                row = np.uint32(places[sample, place])
                if last_place[row] != place:
                    slot, count = slot + 1, 0
                    last_place[row], slot_of[row] = place, slot
                    for channel in range(channels):
                        lines[count], values[count] = place * channels + channel, rows[row, channel]
                        count += rows[row, channel] != 0
                    for spare in range(count, count + 3):
                        lines[spare], values[spare] = lines[0], 0
                    for k in range(width):
                        products[slot, k] = 0
                    for at in range(0, count, 4):
                        a, b, c, d = lines[at], lines[at + 1], lines[at + 2], lines[at + 3]
                        w, x, y, z = values[at], values[at + 1], values[at + 2], values[at + 3]
                        for k in range(width):
                            products[slot, k] += (w * weight[a, k] + x * weight[b, k]) + (
                                y * weight[c, k] + z * weight[d, k]
                            )
                slots[sample, place - first] = slot_of[row]
        for sample in range(len(places)):
            a, b, c, d = slots[sample, 0], slots[sample, 1], slots[sample, 2], slots[sample, 3]
            for k in range(width):
                outputs[sample, k] += (
                    products[a, k] + products[b, k] + products[c, k] + products[d, k]
                )


@kernel(MATRIX, PLACES, MATRIX, MATRIX, OUT_MATRIX, OUT_MATRIX, OUT_MATRIX)
def _differentiate(
    rows: Array,
    places: Array,
    weight: Array,
    gradient: Array,
    sums: Array,
    weight_gradient: Array,
    rows_gradient: Array,
) -> None:
    """It adds to `rows_gradient` only where a row is not 0, as the ReLU stops the rest.

    It leaves out either gradient if its array is empty.
    """
    channels, width = rows.shape[1], weight.shape[1]
    last_place, slot_of = np.full(len(rows), -1, np.int32), np.empty(len(rows), np.uint32)
    row_of, slots = np.empty(len(places), np.uint32), np.empty(len(places) + 4, np.uint32)
    values = np.empty(len(places) + 4, np.float32)
    for place in range(places.shape[1]):
        distinct = 0
        for sample in range(len(places)):
            row = np.uint32(places[sample, place])
            if last_place[row] != place:
                last_place[row], slot_of[row], row_of[distinct] = place, distinct, row
                for k in range(width):
                    sums[distinct, k] = 0
                distinct += 1
            slot = slot_of[row]
            for k in range(width):
                sums[slot, k] += gradient[sample, k]
        for channel in range(channels):
            line, count = np.uint32(place * channels + channel), 0
            for each in range(distinct):
                slots[count], values[count] = each, rows[row_of[each], channel]
                count += rows[row_of[each], channel] != 0
            for spare in range(count, count + 3):
                slots[spare], values[spare] = slots[0], 0
            if len(weight_gradient):
                for k in range(width):
                    weight_gradient[line, k] = 0
                for at in range(0, count, 4):
                    a, b, c, d = slots[at], slots[at + 1], slots[at + 2], slots[at + 3]
                    w, x, y, z = values[at], values[at + 1], values[at + 2], values[at + 3]
                    for k in range(width):
                        weight_gradient[line, k] += (
                            w * sums[a, k] + x * sums[b, k] + y * sums[c, k] + z * sums[d, k]
                        )
            if len(rows_gradient):
                for at in range(0, count, 4):
                    a, b, c, d = slots[at], slots[at + 1], slots[at + 2], slots[at + 3]
                    w = x = y = z = np.float32(0)
                    for k in range(width):
                        w += weight[line, k] * sums[a, k]
                        x += weight[line, k] * sums[b, k]
                        y += weight[line, k] * sums[c, k]
                        z += weight[line, k] * sums[d, k]
                    values[at], values[at + 1], values[at + 2], values[at + 3] = w, x, y, z
                for at in range(count):
                    rows_gradient[row_of[slots[at]], channel] += values[at]
