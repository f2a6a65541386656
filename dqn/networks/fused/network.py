"""Runs a network by the fused passes while that is possible, and otherwise by the plain one."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from dqn.networks.fused.structure import encoder_obstacle, obstacle
from dqn.networks.layers import Use
from dqn.networks.q_network import QNetwork
from dqn.support.devices import allows_shortcuts
from dqn.support.torch_private import Wiring, is_transforming
from dqn.types import Array

if TYPE_CHECKING:
    from dqn.networks.fused.features import FusedFeatures
    from dqn.networks.fused.passes import Pass


class FusedNetwork:
    """Watches a network, to which the user's code may at any time add a hook or a new layer."""

    def __init__(self, network: QNetwork) -> None:
        self.network = network
        self.version = 0
        """It rises when passes that were built for the network must be built again."""
        self._wiring: Wiring | None = None
        self._obstacles: tuple[str | None, str | None] = (None, None)
        self._pass: Pass | None = None
        self._features: FusedFeatures | None = None
        self._buffers_in_use = threading.Lock()

    def obstacle(self) -> str | None:
        """Says why some of the network must take the plain path for now, if it must."""
        return self._look()[0]

    def encoder_obstacle(self) -> str | None:
        return self._look()[1]

    def reads(self, observations: Array) -> bool:
        """Whether these are the observations that the passes were made for."""
        spec = self.network.spec
        fits = observations.shape[1:] == spec.observation_shape
        return fits and observations.dtype == spec.dtype and len(observations) > 0

    def encodes(self, observations: Tensor) -> bool:
        """Whether `features` may be called with these."""
        if not (self.network.spec.is_image and allows_shortcuts()):
            return False
        if is_transforming() or self.encoder_obstacle():
            return False
        fits = observations.shape[1:] == self.network.spec.observation_shape
        is_pixels = observations.dtype in (torch.uint8, torch.float32)  # as augmentation gives
        is_plain = observations.is_cpu and not observations.requires_grad
        return fits and is_pixels and is_plain and len(observations) > 0

    def q_values(self, observations: Array, use: Use) -> Array:
        """The plain Q-values, with the same random draws. Ask `reads` and `obstacle` first."""
        from dqn.networks.fused.passes import Pass

        with self._buffers_in_use:
            if self._pass is None or self._pass.capacity < len(observations):
                self._pass = Pass(self.network, len(observations))
            self._pass.draw_noise(len(observations), use)
            outputs = self._pass.forward(np.ascontiguousarray(observations))
            return self._pass.in_env_units(outputs.q_values, observations).copy()

    def features(self, observations: Tensor) -> Tensor:
        """The encoder's output, as one step of autograd."""
        from dqn.networks.fused.features import FusedFeatures

        with self._buffers_in_use:
            self._features = self._features or FusedFeatures(self.network)
            return self._features(observations)

    def _look(self) -> tuple[str | None, str | None]:
        if self._wiring is None or self._wiring.has_changed():
            self._wiring, self.version = Wiring(self.network), self.version + 1
            self._obstacles = obstacle(self.network), encoder_obstacle(self.network)
            self._pass = self._features = None
        return self._obstacles

    def __reduce__(self) -> tuple[type, tuple[QNetwork]]:
        """A copy of a pass would no longer share memory with the copy of its network."""
        return FusedNetwork, (self.network,)


@contextmanager
def fusing(network: QNetwork) -> Iterator[None]:
    before = network.fused
    network.fused = before or FusedNetwork(network)
    try:
        yield
    finally:
        network.fused = before
