"""The fused encoder as one step of autograd, for an update whose other parts are plain PyTorch."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dqn.backends.numba.network.buffers import as_array
from dqn.backends.numba.network.encoder import PixelEncoder
from dqn.networks.q_network import QNetwork


class _Buffers:
    """An encoder's buffers. They serve one graph at a time, as its backward pass reads them."""

    def __init__(self, network: QNetwork, capacity: int) -> None:
        self.capacity = capacity
        self.gradients: dict[Tensor, Tensor] = {
            parameter: torch.empty_like(parameter) for parameter in network.encoder.parameters()
        }
        self.encoder = PixelEncoder(network, capacity, lambda p: as_array(self.gradients[p]))
        self.graph: Callable[[], object] = lambda: None


class FusedFeatures:
    """Equals `network.encoder(network.scaler(observations))`, with its gradients."""

    def __init__(self, network: QNetwork) -> None:
        self._network = network
        self._parameters = list(network.encoder.parameters())
        self._pool: list[_Buffers] = []

    def __call__(self, observations: Tensor) -> Tensor:
        buffers = self._free_buffers(len(observations))
        features: Tensor = _Encode.apply(  # type: ignore[no-untyped-call]
            self._network, buffers, observations, *self._parameters
        )
        if features.grad_fn:
            buffers.graph = weakref.ref(features.grad_fn)
        return features

    def _free_buffers(self, count: int) -> _Buffers:
        for at, buffers in enumerate(self._pool):
            if buffers.graph() is None:
                if buffers.capacity < count:
                    self._pool[at] = _Buffers(self._network, count)
                return self._pool[at]
        self._pool.append(_Buffers(self._network, count))
        return self._pool[-1]


class _Encode(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, network: QNetwork, buffers: _Buffers, observations: Tensor, *weights: Tensor
    ) -> Tensor:
        context.network, context.buffers = network, buffers
        context.save_for_backward(observations, *weights)
        with np.errstate(all="ignore"):  # the guards report what is not finite
            features = buffers.encoder.forward(observations.contiguous().numpy())
        return torch.from_numpy(features).clone()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        network, buffers, (gradient,) = context.network, context.buffers, gradients
        observations, *weights = context.saved_tensors
        if torch.is_grad_enabled():  # a gradient of this gradient is wanted, which only torch gives
            features = network.encoder(network.scaler(observations))
            trained = [weight for weight in weights if weight.requires_grad]
            found = iter(torch.autograd.grad(features, trained, gradient, create_graph=True))
            return None, None, None, *(next(found) if w.requires_grad else None for w in weights)
        torch.from_numpy(buffers.encoder.gradient).copy_(gradient)
        with np.errstate(all="ignore"):
            buffers.encoder.backward(lambda task, _: task())
        return None, None, None, *(tensor.clone() for tensor in buffers.gradients.values())
