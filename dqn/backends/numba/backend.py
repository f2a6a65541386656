"""Chooses at each call, by what the agent's parts are now, how much the kernels can do."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from dqn.agent import Agent
from dqn.agent.augmentation import augment
from dqn.agent.data_losses import ConservativeLoss, MarginLoss
from dqn.agent.optimizer import Optimizer
from dqn.agent.transfer import DeviceBatch
from dqn.agent.update import Rates, UpdateResult
from dqn.backends.numba.helper import Helper
from dqn.backends.numba.network.network import FusedNetwork
from dqn.backends.numba.network.structure import map_weights
from dqn.backends.protocol import Backend
from dqn.backends.shortcuts import Shortcut, adam_shortcut, taking
from dqn.networks import QNetwork, Use
from dqn.support.torch_private import has_hooks, has_replaced_methods
from dqn.types import Array

if TYPE_CHECKING:
    from dqn.backends.numba.update import FusedUpdate

RULES = ("max", "double", "munchausen")  # the update knows which passes these ask for


def _has_twin(term: nn.Module) -> bool:
    is_built_in = type(term) in (ConservativeLoss, MarginLoss)
    return is_built_in and not (has_hooks(term) or has_replaced_methods(term))


class NumbaBackend(Backend):
    """Where kernels cannot do the whole update, the plain one runs, with what shortcuts fit."""

    REVISION = 2
    """Raise it when a change rounds differently, so that a resume says that it is not exact."""

    def __init__(self, agent: Agent, threads: int = 1, by_autograd: bool = False) -> None:
        """`by_autograd` takes the plain update even so, which lets a check try that way."""
        self._agent, self._by_autograd, self._rule = agent, by_autograd, agent.rule
        self._networks = {network: FusedNetwork(network) for network in agent.networks().values()}
        self._helper = Helper(threads)
        self._update: FusedUpdate | None = None
        self._versions: list[int] = []
        self._transpose_map_weights()
        self.expect_changes()

    def _transpose_map_weights(self) -> None:
        """Only their order in memory changes, which lets a `MapLayer` take them."""
        agent, optimizer = self._agent, self._agent.optimizer
        if self.unsupported_reason() or not isinstance(optimizer, Optimizer):
            return
        tensors = {weight for each in agent.networks().values() for weight in map_weights(each)}
        for weight, *moments in zip(optimizer.parameters, *optimizer.moments()[:2], strict=True):
            tensors.update(moments if weight in tensors else ())
        for tensor in tensors:
            tensor.data = tensor.data.T.contiguous().T

    def q_values(self, network: QNetwork, observations: Array, use: Use) -> Array:
        return self._networks[network].q_values(observations, use)

    def apply(self, batch: DeviceBatch, rates: Rates) -> UpdateResult:
        agent, is_whole = self._agent, not self.unsupported_reason() and self._reads(batch)
        self._helper.share_threads(is_whole)
        if not is_whole:
            shortcuts = [one for fused in self._networks.values() for one in fused.shortcuts()]
            if self.covers_encoder() and agent.online.spec.is_image:
                shortcuts.append(Shortcut(agent, "augment", self._augment))
            with taking(shortcuts + adam_shortcut(agent.optimizer)):
                return agent.apply(batch, rates)
        if self._update is None or self._update.capacity < len(batch.actions):
            from dqn.backends.numba.update import FusedUpdate

            self._update = FusedUpdate(agent, len(batch.actions), self._helper)
        return agent.apply(batch, rates, self._update)

    def describe(self) -> str:
        if not (reason := self.unsupported_reason()):
            return "Numba's kernels act and learn"
        has_encoder = self.covers_encoder() and self._agent.online.spec.is_image
        return f"plain PyTorch{' with the fused encoder' * has_encoder}, as {reason}"

    def expect_changes(self) -> None:
        self._helper.share_threads(not self.unsupported_reason())

    def close(self) -> None:
        self._helper.share_threads(False)

    def covers_encoder(self) -> bool:
        return not self._networks[self._agent.online].encoder_reason()

    def unsupported_reason(self) -> str | None:
        """Says why the kernels cannot do the whole update for now, as words that follow "as"."""
        agent = self._agent
        for network in self._networks.values():
            if reason := network.unsupported_reason():
                return reason
        if agent.settings.precision != "float32":
            return f"the encoder runs in {agent.settings.precision}"
        if not all(map(_has_twin, agent.loss_terms.values())) or self._by_autograd:
            return "the agent has loss terms"
        if agent.settings.target.rule not in RULES or agent.rule is not self._rule:
            return "the target rule has no fused form"
        if self._versions != (versions := [each.version for each in self._networks.values()]):
            if not {*agent.optimizer.parameters} <= {*agent.online.parameters()}:
                return "a layer was replaced"
            self._update, self._versions = None, versions
        return None

    def _augment(self, observations: Tensor) -> Tensor:
        from dqn.backends.numba.augmentation import fused_augment

        is_pixels = observations.dtype == torch.uint8 and observations.ndim == 4
        return (fused_augment if is_pixels else augment)(
            observations, self._agent.settings.augmentation
        )

    def _reads(self, batch: DeviceBatch) -> bool:
        """Kernels check no bounds, so a hand-made batch of another form is left to torch."""
        states, actions, rewards, next_states, discounts, weights, *_ = batch
        numbers = (rewards, discounts, rewards if weights is None else weights)
        if any(tensor.requires_grad for tensor in (states, next_states, *numbers)):
            return False
        online, shape, chosen = self._agent.online, states.shape, actions.tolist()
        return (
            self._networks[online].reads(states.numpy())
            and (shape, states.dtype) == (next_states.shape, next_states.dtype)
            and (actions.shape, actions.dtype) == ((shape[0],), torch.int64)
            and {(t.shape, t.dtype) for t in numbers} == {(actions.shape, torch.float32)}
            and 0 <= min(chosen) <= max(chosen) < online.head.num_actions
        )

    def __getstate__(self) -> dict[str, object]:
        """A copy of the buffers would no longer share memory with the copy of the agent."""
        return vars(self) | {"_update": None, "_versions": []}
