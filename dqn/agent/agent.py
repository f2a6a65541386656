"""The agent holds the online, target and averaged networks, and the optimiser."""

import copy
import math
from contextlib import AbstractContextManager
from functools import partial

import numpy as np
import torch
from torch import Tensor

from dqn.agent.compiled import CompiledUpdate
from dqn.agent.exploration import epsilon_greedy
from dqn.agent.optimizer import Optimizer
from dqn.agent.targets import build_rule
from dqn.agent.transfer import DeviceBatch, to_device
from dqn.agent.update import Update, UpdateResult
from dqn.errors import DqnError
from dqn.networks import QNetwork, Use
from dqn.replay import ReplayBuffer
from dqn.replay.rollout import Rollout, RolloutBatch
from dqn.schedules import Stream, Ticker, derive_seed, linear, scheduled
from dqn.settings import AgentSettings
from dqn.support.devices import seeded
from dqn.types import Array, Batch, State

NORMALIZER_SAMPLES = 1_000


def normalizer_samples(replay: ReplayBuffer) -> Array:
    """Returns evenly spaced observations from the replay, to fit the input normaliser to."""
    slots = np.arange(0, replay.size, math.ceil(replay.size / NORMALIZER_SAMPLES))
    return replay.gather(slots).states


class Agent:
    def __init__(
        self,
        network: QNetwork,
        settings: AgentSettings,
        seed: int,
        device: torch.device | str = "cpu",
        compiled: bool = False,
        bootstraps: bool = True,
    ) -> None:
        """With `bootstraps=False` it has no target network, and learns from lambda-returns."""
        self.settings = settings
        self.device = torch.device(device)
        self.online = network.to(self.device)
        self.target = self._frozen_copy() if bootstraps else None
        self.policy = self._frozen_copy() if settings.policy_average_updates > 1 else self.online
        """The network that is evaluated and stored: the online one, or a running average of it."""
        self.optimizer = Optimizer(self.online, settings.optimizer)
        rule = build_rule(settings.target)
        update = Update(self.online, self.target, rule, self.optimizer, settings)
        self._update = CompiledUpdate(update, self.device) if compiled else update
        self.updates = self.target_syncs = 0
        self._target_ticker = Ticker(settings.target.period_steps)
        self._rng = np.random.default_rng(seed)
        self._noise_seeds = np.random.default_rng(derive_seed(seed, Stream.NOISE))
        # A user's layers may need train mode and keep running statistics, as batch norm does.
        self._needs_train_mode = bool(settings.network.plugins)
        stored = self.online.state_dict()
        self._buffer_names = [
            name
            for name, _ in self.online.named_buffers()
            if name in stored and not name.startswith("scaler.")
        ]

    def act(self, observations: Array, epsilon: float) -> Array:
        choose = partial(self.online.greedy_actions, use=Use.EXPLORE)
        with self._seeded_noise():
            return epsilon_greedy(
                choose, observations, self.online.head.num_actions, epsilon, self._rng
            )

    def fit_normalizer(self, observations: Array) -> None:
        for network in self._networks().values():
            network.scaler.fit(observations)

    def learning_rate(self, step: int) -> float:
        optimizer = self.settings.optimizer
        decay = scheduled(
            optimizer.schedule,
            1.0,
            optimizer.final_learning_rate_fraction,
            optimizer.decay_steps,
            step,
        )
        return (
            optimizer.learning_rate
            * decay
            * linear(0.0, 1.0, optimizer.ramp_updates, self.updates + 1)
        )

    def update(self, batch: Batch | DeviceBatch, step: int = 0) -> UpdateResult:
        """Takes a gradient step, unless a target, the loss or the gradient is not finite."""
        if self.target is None:
            batch = self._with_whole_returns(batch)
        tensors = to_device(batch, self.device) if isinstance(batch, Batch) else batch
        if self._needs_train_mode:
            self.online.train()
        with self._seeded_noise():
            result, skip = self._update(tensors, self.learning_rate(step))
        if self._needs_train_mode:
            self.online.eval()
        self._sync_copies(skip)
        return result

    def _with_whole_returns(self, batch: Batch | DeviceBatch) -> Batch | DeviceBatch:
        """Without a target network nothing bootstraps, so the rewards must be whole returns."""
        if isinstance(batch, RolloutBatch) and batch.rollout:
            return batch.rollout.with_returns(batch, self._returns_of(batch.rollout))
        # Reading a tensor that is on a GPU would make the host wait.
        on_host = isinstance(batch, Batch) or batch.discounts.is_cpu
        if on_host and batch.discounts.any():
            raise DqnError(
                "This agent learns from a rollout's lambda-returns, and this batch holds plain "
                "transitions. Pass it replay.sample(n) unchanged, with the replay from "
                "api.make_replay and the same settings, or a batch whose rewards are whole "
                "returns and whose discounts are 0."
            )
        return batch

    def _returns_of(self, rollout: Rollout) -> Array:
        """As in training, the weights before a rollout's first update give all of its returns."""
        if self not in rollout.returns_by_agent:
            if self.online.scaler.needs_fit:
                self.fit_normalizer(normalizer_samples(rollout.ring))
            rollout.returns_by_agent[self] = rollout.returns(
                lambda states: self.online.q_values(states).max(axis=1), self.settings.batch_size
            )
        return rollout.returns_by_agent[self]

    def _seeded_noise(self) -> AbstractContextManager[None]:
        return seeded(self.device, int(self._noise_seeds.integers(2**63)))

    def _frozen_copy(self) -> QNetwork:
        return copy.deepcopy(self.online).requires_grad_(False)

    @torch.no_grad()
    def _sync_copies(self, skip: Tensor) -> None:
        settings = self.settings
        self.updates += 1
        self.online.track_spectral_norms()
        if self.target is not None:
            # Each update counts as a fixed number of steps, so the env count cannot shift a sync.
            for _ in range(self._target_ticker.advance(settings.steps_per_update)):
                self._blend(self.target, settings.target.tau, skip)
                self.target_syncs += 1
        if self.policy is not self.online:
            self._blend(self.policy, 1 / min(self.updates, settings.policy_average_updates), skip)

    def _blend(self, network: QNetwork, rate: float, skip: Tensor) -> None:
        """Moves `network` towards the online network by Polyak averaging. A rate of 1 copies."""
        weight = rate * ~skip
        pairs: list[tuple[Tensor, Tensor]] = [
            *zip(network.parameters(), self.online.parameters(), strict=True),
            *(
                (network.get_buffer(name), self.online.get_buffer(name))
                for name in self._buffer_names
            ),
        ]
        for tensor, online in pairs:
            if rate == 1 or not tensor.is_floating_point():
                tensor.copy_(online)
            else:
                tensor.lerp_(online, weight)
        if rate < 1:
            network.track_spectral_norms()

    def _networks(self) -> dict[str, QNetwork]:
        others = {"target": self.target, "policy": self.policy}
        copies = {name: n for name, n in others.items() if n is not None and n is not self.online}
        return {"online": self.online} | copies

    def is_finite(self) -> bool:
        """Returns whether all weights and all of the optimiser's state are finite."""
        parts = [network.weights() for network in self._networks().values()]
        parts += self.optimizer.state_dict().values()
        return all(np.isfinite(array).all() for part in parts for array in part.values())

    def load_weights(self, weights: State) -> None:
        """Puts the same weights in every network."""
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
            "noise_rng": self._noise_seeds.bit_generator.state,
        }

    def load_state_dict(self, state: State) -> None:
        for name, network in self._networks().items():
            network.load_weights(state["networks"].get(name, state["networks"]["online"]))
        self.optimizer.load_state_dict(state["optimizer"])
        self.updates, self.target_syncs = state["updates"], state["target_syncs"]
        self._target_ticker.restore(state["target_ticker"])
        self._rng.bit_generator.state = state["rng"]
        self._noise_seeds.bit_generator.state = state["noise_rng"]
