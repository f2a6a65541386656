"""Runs a network by the fused passes while that is possible, and otherwise by the plain one."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from dqn.networks.fused.structure import encoder_obstacle, obstacle
from dqn.networks.layers import Use
from dqn.networks.q_network import QNetwork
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

    def obstacle(self) -> str | None:
        """Says why some of the network must take the plain path for now, if it must."""
        return self._look()[0]

    def encoder_obstacle(self) -> str | None:
        return self._look()[1]

    def reads(self, observations: Array) -> bool:
        """Whether these are the pixels that the passes were made for."""
        fits = observations.shape[1:] == self.network.spec.observation_shape
        return fits and observations.dtype == np.uint8 and len(observations) > 0

    def q_values(self, observations: Array, use: Use = Use.GREEDY) -> Array:
        """Equals `network.q_values`, with the same random draws."""
        if not self.reads(observations) or self.obstacle():
            return self.network.q_values(observations, use)
        if self._pass is None or self._pass.capacity < len(observations):
            from dqn.networks.fused.passes import Pass

            self._pass = Pass(self.network, len(observations))
        self._pass.draw_noise(len(observations), use)
        return self._pass.forward(np.ascontiguousarray(observations)).q_values.copy()

    def features(self, observations: Tensor) -> Tensor | None:
        """The encoder's output, as a step of autograd, or None to ask for the plain path."""
        is_pixels = observations.dtype == torch.uint8 and observations.is_cpu
        if not is_pixels or is_transforming() or self.encoder_obstacle():
            return None
        if not self.reads(observations.numpy()):
            return None
        if self._features is None:
            from dqn.networks.fused.features import FusedFeatures

            self._features = FusedFeatures(self.network)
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
