"""A convolution that copies each distinct window into a row, for one matrix product."""

from dqn.backends.numba.network import patch_kernels as kernels
from dqn.backends.numba.network.buffers import empty
from dqn.backends.numba.network.layers import Defer, GradientOf, Layer
from dqn.backends.numba.network.structure import Convolution
from dqn.types import Array


class Gather:
    """Lays the rows that each window reads side by side, as the input of a matrix product."""

    def __init__(self, most: int, depth: int, learns: bool) -> None:
        self._gathered = empty(most, depth)
        self._gradient = empty(most * learns, depth)

    def forward(self, rows: Array, index: Array) -> Array:
        self._index, gathered = index, self._gathered[: len(index)]
        kernels.gather_rows(rows, index.ravel(), gathered.reshape(index.size, -1))
        return gathered

    @property
    def gradient(self) -> Array:
        """Fill this with the gradient of what `forward` returned, and then call `backward`."""
        return self._gradient[: len(self._index)]

    def backward(self, into: Array) -> None:
        into.fill(0)
        kernels.scatter_rows(self.gradient.reshape(self._index.size, -1), self._index.ravel(), into)


class GatherLayer(Layer):
    """Its inputs are rows of `lines` lines each, and its outputs up to `windows` windows."""

    index: Array
    """(windows, lines of a window): the lines that each window reads. Set it before `forward`."""

    def __init__(
        self, parts: Convolution, lines: int, windows: int, gradient_of: GradientOf | None
    ) -> None:
        super().__init__(parts.layer, parts.norm, True, windows, gradient_of)
        self._gather, self._lines = Gather(windows, self.depth, bool(gradient_of)), lines

    def forward(self, inputs: Array) -> Array:
        lines = inputs.reshape(len(inputs) * self._lines, -1)
        return super().forward(self._gather.forward(lines, self.index))

    def _differentiate(self, gradient: Array, defer: Defer, into: Array | None, add: bool) -> None:
        assert not add
        super()._differentiate(
            gradient, defer, None if into is None else self._gather.gradient, add
        )
        if into is not None:
            self._gather.backward(into)
