"""Chooses between the fused and the plain path, at each call, by what the agent's parts are."""

from typing import TYPE_CHECKING

import torch

from dqn.agent.fused.helper import Helper
from dqn.agent.transfer import DeviceBatch
from dqn.agent.update import Stepped, Update
from dqn.networks import QNetwork
from dqn.networks.fused.network import FusedNetwork

if TYPE_CHECKING:
    from dqn.agent.fused.update import FusedUpdate

RULES = ("max", "double", "munchausen")  # the update knows which passes these ask for


class FusedPath:
    def __init__(self, plain: Update, average: QNetwork | None) -> None:
        """`average` is the network that follows the online one in each update, if there is one."""
        self._plain, self._average = plain, average
        self._networks: list[FusedNetwork] = []
        for network in filter(None, (plain.online, plain.target, average)):
            network.fused = FusedNetwork(network)  # which serves even where the update is plain
            self._networks.append(network.fused)
        self.helper = Helper()
        self._update: FusedUpdate | None = None
        self._versions: list[int] = []

    def obstacle(self) -> str | None:
        """Says why updates take the plain path for now, as words that follow "as"."""
        plain, settings = self._plain, self._plain.settings
        for network in self._networks:
            if reason := network.obstacle():
                return reason
        if settings.precision != "float32":
            return f"the encoder runs in {settings.precision}"
        if plain.terms.online:
            return "the agent has loss terms"
        if settings.target.rule not in RULES:
            return "the target rule has no fused form"
        if self._versions != (versions := [network.version for network in self._networks]):
            if not {*plain.optimizer.parameters} <= {*plain.online.parameters()}:
                return "a layer was replaced"
            self._update, self._versions = None, versions
        return None

    def update(
        self, batch: DeviceBatch, learning_rate: float, average_rate: float, keep_gradients: bool
    ) -> Stepped | None:
        """Takes a gradient step, or returns None to ask for the plain path."""
        if self.obstacle() or not self._reads(batch):
            return None
        if self._update is None or self._update.capacity < len(batch.actions):
            from dqn.agent.fused.update import FusedUpdate

            self._update = FusedUpdate(self._plain, self._average, len(batch.actions), self.helper)
        return self._update(batch, learning_rate, average_rate, keep_gradients)

    def _reads(self, batch: DeviceBatch) -> bool:
        """Kernels check no bounds, so a hand-made batch of another form is left to torch."""
        states, actions, rewards, next_states, discounts, weights = batch
        if any(tensor is not None and tensor.requires_grad for tensor in batch):
            return False
        numbers, chosen = (
            (rewards, discounts, rewards if weights is None else weights),
            actions.numpy(),
        )
        return (
            self._networks[0].reads(states.numpy())
            and (states.shape, states.dtype) == (next_states.shape, next_states.dtype)
            and (actions.shape, actions.dtype) == (states.shape[:1], torch.int64)
            and all((t.shape, t.dtype) == (actions.shape, torch.float32) for t in numbers)
            and 0 <= chosen.min() <= chosen.max() < self._plain.online.head.num_actions
        )

    def __getstate__(self) -> dict[str, object]:
        """A copy of the buffers would no longer share memory with the copy of the agent."""
        return vars(self) | {"_update": None, "_versions": []}
