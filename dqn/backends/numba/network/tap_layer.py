"""A convolution that multiplies each distinct row by all of its taps, and then adds up the windows.

At a stride of 1, a row that is new makes nine windows new. So this takes fewer multiplications than
a product with the distinct windows does.
"""

import numpy as np

from dqn.backends.jit import kernel, read, write
from dqn.backends.numba.network.buffers import empty, multiply
from dqn.backends.numba.network.layers import Defer, GradientOf, Layer
from dqn.backends.numba.network.structure import Convolution
from dqn.types import Array


class TapLayer(Layer):
    """Its inputs are up to `rows` rows of a map, and its outputs up to `windows` windows."""

    index: Array
    """(windows, taps): the rows that each window reads. Set it before `forward`."""

    def __init__(
        self, parts: Convolution, rows: int, windows: int, gradient_of: GradientOf | None
    ) -> None:
        super().__init__(parts.layer, parts.norm, True, windows, gradient_of)
        channels = parts.layer.in_channels
        taps = self.depth // channels
        self._by_tap, self._by_tap_gradient = empty(2, taps, self.width, channels)
        self._products = empty(rows, taps, self.width)  # and later their gradient

    def _taps_first(self, weights: Array) -> Array:
        return weights.reshape(self.width, len(self._by_tap), -1).swapaxes(0, 1)

    def _multiply_inputs(self) -> Array:
        (count, channels), self.outputs = self._inputs.shape, self._buffer[: len(self.index)]
        self._by_tap[:] = self._taps_first(self._weight)
        products = self._products[:count].reshape(count, -1)
        multiply(self._inputs, self._by_tap.reshape(-1, channels).T, products)
        _add_taps(self._products, self.index, self.outputs)
        return self._bias

    def _differentiate(self, gradient: Array, defer: Defer, into: Array | None, add: bool) -> None:
        assert into is not None
        count, channels = self._inputs.shape
        products = self._products[:count].reshape(count, -1)
        products.fill(0)
        _spread_to_taps(gradient, self.index, self._products)

        def differentiate_weights() -> None:
            multiply(products.T, self._inputs, self._by_tap_gradient.reshape(-1, channels))
            self._taps_first(self._weight_gradient)[:] = self._by_tap_gradient

        defer(differentiate_weights, products.size * channels)
        multiply(products, self._by_tap.reshape(-1, channels), into, add)


@kernel(read("float32", 3), read("int32", 2), write("float32", 2))
def _add_taps(products: Array, index: Array, outputs: Array) -> None:
    for window in range(len(index)):
        for k in range(outputs.shape[1]):
            outputs[window, k] = 0
        for tap in range(index.shape[1]):
            row = index[window, tap]
            if row >= 0:  # and not padding
                for k in range(outputs.shape[1]):
                    outputs[window, k] += products[np.uint32(row), tap, k]


@kernel(read("float32", 2), read("int32", 2), write("float32", 3))
def _spread_to_taps(gradient: Array, index: Array, products: Array) -> None:
    """The gradient of `_add_taps`. It is added to `products`."""
    for window in range(len(index)):
        for tap in range(index.shape[1]):
            row = index[window, tap]
            if row >= 0:  # and not padding
                for k in range(gradient.shape[1]):
                    products[np.uint32(row), tap, k] += gradient[window, k]
