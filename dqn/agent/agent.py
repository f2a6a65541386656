"""The networks, their optimiser, and how they follow each other."""

import copy

import numpy as np
import torch
from torch import Tensor

from dqn.agent.compiled import CompiledUpdate
from dqn.agent.exploration import epsilon_greedy
from dqn.agent.optimizer import Adam
from dqn.agent.transfer import DeviceBatch, to_device
from dqn.agent.update import Update, UpdateResult
from dqn.networks import QNetwork
from dqn.schedules import Ticker, linear
from dqn.settings import AgentSettings
from dqn.types import Array, Batch, State


class Agent:
    def __init__(
        self,
        network: QNetwork,
        settings: AgentSettings,
        seed: int,
        device: torch.device | str = "cpu",
        compiled: bool = False,
    ) -> None:
        self.settings = settings
        self.device = torch.device(device)
        self.online = network.to(self.device)
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        averaged = settings.policy_average_updates > 1
        self.policy = copy.deepcopy(self.target) if averaged else self.online
        """What is evaluated and stored: the online network, or a running average of it."""
        self.optimizer = Adam(self.online, settings.optimizer.eps)
        update = Update(self.online, self.target, self.optimizer, settings)
        self._update = CompiledUpdate(update, self.device) if compiled else update
        self.updates = self.target_syncs = 0
        self._target_ticker = Ticker(settings.target.period_steps)
        self._rng = np.random.default_rng(seed)

    def act(self, observations: Array, epsilon: float) -> Array:
        actions = self.online.head.actions.out_features
        return epsilon_greedy(self.online.greedy_actions, observations, actions, epsilon, self._rng)

    def fit_normalizer(self, observations: Array) -> None:
        for network in self._networks().values():
            network.scaler.fit(observations)

    def learning_rate(self, step: int) -> float:
        settings = self.settings.optimizer
        decay = linear(1.0, settings.final_learning_rate_fraction, settings.decay_steps, step)
        return settings.learning_rate * decay

    def update(self, batch: Batch | DeviceBatch, step: int = 0) -> UpdateResult:
        """One gradient step, left out if a target, the loss or the gradient is not finite."""
        tensors = to_device(batch, self.device) if isinstance(batch, Batch) else batch
        result, skip = self._update(tensors, self.learning_rate(step))
        self._follow_online(skip)
        return result

    @torch.no_grad()
    def _follow_online(self, skip: Tensor) -> None:
        settings = self.settings
        self.updates += 1
        # Timed by the steps that an update stands for, so the env count cannot shift a copy.
        for _ in range(self._target_ticker.advance(settings.steps_per_update)):
            self._blend(self.target, settings.target.tau, skip)
            self.target_syncs += 1
        if self.policy is not self.online:
            self._blend(self.policy, 1 / min(self.updates, settings.policy_average_updates), skip)

    def _blend(self, network: QNetwork, rate: float, skip: Tensor) -> None:
        weight = rate * ~skip
        for own, online in zip(network.parameters(), self.optimizer.parameters, strict=True):
            own.copy_(online) if rate == 1 else own.lerp_(online, weight)

    def _networks(self) -> dict[str, QNetwork]:
        networks = {"online": self.online, "target": self.target}
        return networks if self.policy is self.online else networks | {"policy": self.policy}

    def is_finite(self) -> bool:
        """Whether all weights and all of the optimiser's state are."""
        parts = [network.weights() for network in self._networks().values()]
        parts += self.optimizer.state_dict().values()
        return all(np.isfinite(array).all() for part in parts for array in part.values())

    def load_weights(self, weights: State) -> None:
        """Put the same weights in every network."""
        for network in self._networks().values():
            network.load_weights(weights)

    def state_dict(self) -> State:
        return {
            "networks": {name: network.weights() for name, network in self._networks().items()},
            "optimizer": self.optimizer.state_dict(),
            "updates": self.updates,
            "target_syncs": self.target_syncs,
            "target_ticker": self._target_ticker.carried,
            "rng": self._rng.bit_generator.state,
        }

    def load_state_dict(self, state: State) -> None:
        for name, network in self._networks().items():
            network.load_weights(state["networks"].get(name, state["networks"]["online"]))
        self.optimizer.load_state_dict(state["optimizer"])
        self.updates, self.target_syncs = state["updates"], state["target_syncs"]
        self._target_ticker.restore(state["target_ticker"])
        self._rng.bit_generator.state = state["rng"]
