"""The `mlp` and `grid` encoders, alone or as branches."""

import math

import numpy as np
import torch
from torch import nn

from dqn.backends.numba.network.buffers import empty
from dqn.backends.numba.network.encoder import WORD_BYTES, Convolutions, Distinct, FeatureMap
from dqn.backends.numba.network.layer_kernels import standardize
from dqn.backends.numba.network.layers import Defer, GradientOf, Layer
from dqn.backends.numba.network.structure import branches, dense_block
from dqn.networks.inputs import MOST_SPREADS, InputScaler
from dqn.networks.q_network import QNetwork
from dqn.types import Array


class _Mlp:
    def __init__(self, encoder: nn.Module, capacity: int, gradient_of: GradientOf | None) -> None:
        block = dense_block(encoder)
        assert block is not None
        self._layer = Layer(*block, True, capacity, gradient_of)
        self._gradient = empty(capacity, self._layer.width)

    def forward(self, inputs: Array) -> Array:
        return self._layer.forward(inputs.reshape(len(inputs), -1))

    @property
    def gradient(self) -> Array:
        return self._gradient[: len(self._layer.outputs)]

    def backward(self, defer: Defer) -> None:
        self._layer.backward(self.gradient, defer)


class _Grid(Convolutions):
    """A grid has few distinct cells, and so few distinct windows."""

    def __init__(
        self,
        encoder: nn.Module,
        shape: tuple[int, ...],
        capacity: int,
        gradient_of: GradientOf | None,
    ) -> None:
        self._shape = planes, height, width = shape
        super().__init__(encoder, (height, width), 1, capacity, gradient_of)
        corners = np.arange(height * width) * planes * WORD_BYTES
        self._distinct = Distinct(capacity, corners, np.arange(planes) * WORD_BYTES)

    def cells(self, inputs: Array) -> FeatureMap:
        cells = np.ascontiguousarray(inputs.reshape(-1, *self._shape).transpose(0, 2, 3, 1))
        chosen, places = self._distinct(cells.reshape(len(cells), -1).view(np.uint8))
        return FeatureMap(cells.reshape(-1, self._shape[0]).take(chosen, 0), places)


class PartEncoder:
    """Equals `encoder(scaler(observations))`, for up to `capacity` observations."""

    def __init__(self, network: QNetwork, capacity: int, gradient_of: GradientOf | None) -> None:
        self._scaler, shapes = network.scaler, network.scaler.shapes
        self._starts = np.cumsum([math.prod(shape) for shape in shapes])[:-1]
        self._branches = [
            _Mlp(encoder, capacity, gradient_of)
            if dense_block(encoder)
            else _Grid(encoder, shape, capacity, gradient_of)
            for encoder, shape in zip(branches(network.encoder), shapes, strict=True)
        ]
        self._features, self._gradient = empty(2, capacity, math.prod(network.feature_shape))
        self.first = self._branches[0]
        scaler, self._scaling = network.scaler, None
        is_damped = network.spec.stack > 1 and network.settings.still_gain != 1
        if type(scaler) is InputScaler and scaler.scale.ndim == 1 and not is_damped:
            limit = MOST_SPREADS if scaler.adapts else math.inf
            mean = scaler.mean if scaler.normalize else torch.zeros_like(scaler.mean)
            self._scaling = (mean.numpy(), scaler.scale.numpy(), limit)

    def _scale(self, observations: Array) -> Array:
        scaled: Array
        if self._scaling and observations.dtype == np.float32:
            standardize(observations, *self._scaling, scaled := np.empty_like(observations))
        else:
            scaled = self._scaler(torch.from_numpy(observations)).numpy()
        return scaled

    def forward(self, observations: Array) -> Array:
        self._count, scaled = len(observations), self._scale(observations)
        if len(self._branches) == 1:
            return self.first.forward(scaled)
        parts = zip(self._branches, np.split(scaled, self._starts, 1), strict=True)
        features = [branch.forward(np.ascontiguousarray(part)) for branch, part in parts]
        joined: Array = np.concatenate(features, 1, out=self._features[: self._count])
        return joined

    @property
    def gradient(self) -> Array:
        """Fill this with the gradient of the features, and then call `backward`."""
        return self.first.gradient if len(self._branches) == 1 else self._gradient[: self._count]

    def backward(self, defer: Defer) -> None:
        start = 0
        for branch in self._branches:
            if len(self._branches) > 1:
                end = start + branch.gradient.shape[1]
                branch.gradient[:], start = self.gradient[:, start:end], end
            branch.backward(defer)
