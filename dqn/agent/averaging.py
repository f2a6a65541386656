"""Copies that follow a trained module: the target network and the averaged policy."""

from torch import Tensor, nn

from dqn.networks import QNetwork


class Follower:
    def __init__(self, copy: nn.Module, trained: nn.Module) -> None:
        self._copy, self._trained = copy, trained
        stored = trained.state_dict()
        self._buffer_names = [
            name
            for name, _ in trained.named_buffers()
            if name in stored and not name.startswith(("scaler.", "value_scale."))
        ]

    def move(self, rate: float | Tensor, skip: Tensor) -> None:
        """Polyak averaging: copy += rate * (trained - copy), unless `skip`. A rate of 1 copies."""
        weight, copies = rate * ~skip, not isinstance(rate, Tensor) and rate == 1
        pairs: list[tuple[Tensor, Tensor]] = [
            *zip(self._copy.parameters(), self._trained.parameters(), strict=True),
            *((self._copy.get_buffer(n), self._trained.get_buffer(n)) for n in self._buffer_names),
        ]
        for tensor, trained in pairs:
            if copies or not tensor.is_floating_point():
                tensor.copy_(trained)
            else:
                tensor.lerp_(trained, weight)
        if not copies and isinstance(self._copy, QNetwork):
            self._copy.track_spectral_norms()
