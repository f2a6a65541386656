"""One pass through a whole network, forward and perhaps backward."""

from typing import NamedTuple

import numpy as np
import torch

from dqn.backends.numba.network import layer_kernels as kernels
from dqn.backends.numba.network.buffers import empty, is_transposed
from dqn.backends.numba.network.encoder import Convolutions, PixelEncoder
from dqn.backends.numba.network.layers import Defer, GradientOf, Layer, dense_layer
from dqn.backends.numba.network.map_layer import MapLayer
from dqn.backends.numba.network.part_encoder import PartEncoder
from dqn.networks.heads import CategoricalHead, ScalarHead
from dqn.networks.layers import Hidden, Use
from dqn.networks.q_network import ILLEGAL_Q, QNetwork
from dqn.types import Array


class Outputs(NamedTuple):
    """The next `forward` of the same pass overwrites these. They are in the head's units."""

    q_values: Array  # (batch, actions)
    values: Array  # (batch, actions, n): Q-values, logits or quantiles
    probabilities: Array  # their softmax for a categorical head, and otherwise the same array


class Pass:
    """Holds the buffers for up to `capacity` observations. Passes can run side by side."""

    def __init__(
        self, network: QNetwork, capacity: int, gradient_of: GradientOf | None = None
    ) -> None:
        head = network.head
        self.capacity = capacity
        encoder = PixelEncoder if network.spec.is_image else PartEncoder
        self._encoder = encoder(network, capacity, gradient_of)
        self._spec, self._is_scaled = network.spec, network.value_scale.is_on
        self.scale, self.offset = (
            network.value_scale.scale.numpy(),
            network.value_scale.offset.numpy(),
        )
        self._penalty = head.dueling_penalty if isinstance(head, ScalarHead) else 0.0

        def stream(hidden: Hidden) -> Layer:
            if is_transposed(hidden.dense.weight):
                last = (
                    self._encoder.first if isinstance(self._encoder, PartEncoder) else self._encoder
                )
                assert isinstance(last, Convolutions)
                last.flattens = False
                return MapLayer(hidden, last, capacity, gradient_of)
            return dense_layer(hidden.dense, hidden.norm, True, capacity, gradient_of)

        self._hidden = stream(head.hidden)
        self._value_hidden = head.value_hidden and stream(head.value_hidden)
        self._actions = dense_layer(head.actions, None, False, capacity, gradient_of)
        self._value = head.value and dense_layer(head.value, None, False, capacity, gradient_of)
        self._support = head.support.numpy() if isinstance(head, CategoricalHead) else None
        shape = (capacity, head.num_actions, self._actions.width // head.num_actions)
        self._output_gradient = empty(*shape)
        self._hidden_gradients = empty(2, capacity, self._hidden.width)

    def draw_noise(self, count: int, use: Use) -> None:
        """Call it before each `forward`, on the thread that owns torch's generator."""
        for layer in (self._hidden, self._actions, self._value_hidden, self._value):
            if layer:
                layer.draw_noise(count, use)

    def forward(self, observations: Array) -> Outputs:
        # A value that is not finite goes on to the guards, as it does in torch, with no warning.
        with np.errstate(all="ignore"):
            features = self._encoder.forward(observations)
            hidden = self._hidden.forward(features)
            values = self._actions.forward(hidden).reshape(-1, *self._output_gradient.shape[1:])
            if self._value:
                hidden = self._value_hidden.forward(features) if self._value_hidden else hidden
                if self._penalty:
                    values = values + self._value.forward(hidden)[:, None]
                else:
                    kernels.duel(values, self._value.forward(hidden))
            if self._support is None:
                q_values = values[:, :, 0] if values.shape[2] == 1 else values.mean(2)
                return Outputs(q_values, values, values)
        probabilities = torch.from_numpy(values).softmax(2).numpy()
        q_values = np.empty(values.shape[:2], np.float32)
        kernels.weigh(probabilities.reshape(q_values.size, -1), self._support, q_values.ravel())
        return Outputs(q_values, values, probabilities)

    def in_env_units(self, q_values: Array, observations: Array | None = None) -> Array:
        """With `observations`, it also applies their masks."""
        if self._is_scaled:
            q_values = self.offset + self.scale * q_values
        if observations is None or not self._spec.is_masked:
            return q_values
        return np.where(self._spec.legal_actions(observations), q_values, np.float32(ILLEGAL_Q))

    def penalties(self) -> Array | float:
        """What regularised dueling adds to each sample's loss."""
        if not (self._value and self._penalty):
            return 0.0
        squares: Array = np.square(self._actions.outputs).sum(1) + self._value.outputs[:, 0] ** 2
        return self._penalty / 2 * squares

    def backward(
        self, taken: Array, actions: Array, shares: Array, defer: Defer, every: Array | None = None
    ) -> None:
        """From the (batch, n) gradient of the taken actions' `values` to every parameter's.

        `shares` are the samples' weights in the loss, for the penalties' gradient. `every` is a
        further gradient, of all actions' `values`.
        """
        count, features = len(taken), self._encoder.gradient
        outputs, (hidden, value_hidden) = (
            self._output_gradient[:count],
            self._hidden_gradients[:, :count],
        )
        is_centred = self._value and not self._penalty
        kernels.spread(taken, actions, 1 / outputs.shape[1] if is_centred else 0.0, outputs)
        if every is not None:
            outputs += every - every.mean(1, keepdims=True) if is_centred else every
            taken = taken + every.sum(1)
        if self._value and self._penalty:
            pull = self._penalty * shares[:, None]
            outputs[:, :, 0] += pull * self._actions.outputs
            taken = taken + pull * self._value.outputs
        self._actions.backward(outputs.reshape(count, -1), defer, hidden)
        if self._value:
            shared = not self._value_hidden
            self._value.backward(taken, defer, hidden if shared else value_hidden, add=shared)
        self._hidden.backward(hidden, defer, features)
        if self._value_hidden:
            self._value_hidden.backward(value_hidden, defer, features, add=True)
        self._encoder.backward(defer)
