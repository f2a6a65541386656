"""The agent holds the online, target and averaged networks, and the optimiser."""

import copy
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dqn.agent.augmentation import augment
from dqn.agent.averaging import Follower
from dqn.agent.calibration import (
    calibrate_inputs,
    calibrate_values,
    latest_observations,
    normalizer_samples,
)
from dqn.agent.exploration import (
    ActingInputs,
    build_exploration,
    checked_actions,
    epsilon_greedy_rule,
)
from dqn.agent.optimizer import build_optimizer
from dqn.agent.targets import build_rule
from dqn.agent.term_set import TermSet
from dqn.agent.transfer import DeviceBatch, next_states, to_device
from dqn.agent.update import Rates, UpdateFunction, UpdateResult, update
from dqn.agent.whole_returns import with_whole_returns
from dqn.errors import ConfigError, DqnError
from dqn.networks import QNetwork, Recall, Use
from dqn.networks.mps import place
from dqn.networks.recurrence import changed, history_of, unrolling_once
from dqn.replay import ReplayBuffer
from dqn.schedules import Stream, Ticker, derive_seed, geometric, linear, scheduled
from dqn.settings import AgentSettings
from dqn.settings.fields import is_plugin
from dqn.support.devices import CPU, seeded
from dqn.support.named_metrics import Logged, collecting, means_by_name
from dqn.support.part_state import load_part, save_part
from dqn.types import Array, Batch, Horizon, State

QValues = Callable[[QNetwork, Array, Use], Array]
"""`QNetwork.q_values`, or a backend's twin of it."""
Apply = Callable[[DeviceBatch, Rates], UpdateResult]
"""`Agent.apply`, or a backend's twin of it."""


def _term_parameters(terms: Mapping[str, nn.Module]) -> dict[str, Tensor]:
    return {
        f"loss_terms.{name}.{inner}": parameter
        for name, term in terms.items()
        for inner, parameter in term.named_parameters()
    }


class Agent:
    """Acts and learns. It holds the networks, the loss terms and the optimiser."""

    def __init__(
        self,
        network: QNetwork,
        settings: AgentSettings,
        seed: int,
        device: torch.device | str = "cpu",
        *,
        bootstraps: bool = True,
    ) -> None:
        """With `bootstraps=False` it has no target network, and learns from lambda-returns."""
        self.settings = settings
        self.device = torch.device(device)
        self.online = place(network, self.device)
        self.target = self._frozen_copy() if bootstraps else None
        self.actor = self.target if self.target and settings.target.acts else self.online
        """The network that chooses the actions in training."""
        averaged = settings.policy_average_updates > 1 and self.actor is self.online
        self.policy = self._frozen_copy() if averaged else self.actor
        """The network that is evaluated and stored: the actor, or a running average of it."""
        with seeded(CPU, derive_seed(seed, Stream.PARTS)):
            self.terms = TermSet(settings.loss_terms, self.online, self.device)
            units = self.online.value_scale
            self.rule = build_rule(settings.target, units.scale if units.is_on else 1.0)
            self.exploration = build_exploration(settings.exploration, network.spec)
        self.loss_terms = self.terms.online
        """The modules of `agent.loss_terms`, by name."""
        self.optimizer = build_optimizer(
            self.online, settings.optimizer, _term_parameters(self.loss_terms)
        )
        self.updates = self.target_syncs = 0
        self.keep_gradients = False
        self.gradients: dict[str, Tensor] = {}
        """Those of the last update before clipping, if `keep_gradients` was set."""
        self._horizon_start = 0
        target = settings.target
        self._target_ticker = Ticker(target.period_updates or target.period_steps)
        self._rng = np.random.default_rng(seed)
        self._noise_seeds = np.random.default_rng(derive_seed(seed, Stream.NOISE))
        # A user's layers may need train mode and keep running statistics, as batch norm does.
        self._needs_train_mode = bool(settings.network.plugins)
        self._targets = [Follower(t, self.loss_terms[n]) for n, t in self.terms.target.items()]
        self._targets += [Follower(self.target, self.online)] if self.target else []
        self._average = Follower(self.policy, self.online) if averaged else None

    def act(
        self,
        observations: Array,
        epsilon: float,
        steps: int = 0,
        warming_up: bool = False,
        q_values: QValues | None = None,
        recall: Recall | None = None,
    ) -> Array:
        """Returns an action for each observation, by the exploration rule, which may read `steps`.

        While `warming_up`, epsilon-greedy acting takes the place of the rule. An agent with memory
        needs the `recall` of its `actor`, which you advance once the envs have stepped.
        """
        values = partial(q_values or QNetwork.q_values, self.actor, observations, Use.EXPLORE)
        if recall and self.actor.memory:
            values = partial(recall.q_values, observations, Use.EXPLORE)
        inputs = ActingInputs(observations, self.actor, epsilon, steps, self._rng, values)
        path = self.settings.exploration.rule
        with self.seeded_noise():
            if self.actor.memory:  # it must see every step, also one with a random action
                _ = inputs.q_values
            if warming_up:
                return epsilon_greedy_rule(inputs)
            if is_plugin(path):
                return checked_actions(self.exploration, path, inputs)
            return self.exploration(inputs)

    @property
    def horizon(self) -> Horizon:
        """What the next batch should be drawn with. n and 1 - gamma move geometrically."""
        settings, schedule = self.settings, self.settings.horizon
        n_step, gamma = settings.n_step, settings.gamma
        clock = (schedule.decay_updates, self.updates - self._horizon_start)
        if schedule.start_n_step:
            n_step = round(geometric(schedule.start_n_step, n_step, *clock))
        if schedule.start_gamma is not None:
            gamma = 1 - geometric(1 - schedule.start_gamma, 1 - gamma, *clock)
        return Horizon(n_step, gamma, self.terms.sequence_steps)

    def restart_horizon(self) -> None:
        """Begins the schedules of n and gamma again."""
        self._horizon_start = self.updates

    def parameters(self, which: str = "online") -> dict[str, Tensor]:
        """By name, those of the `online`, `target` or `policy` network, with its loss terms'.

        A term's are named `loss_terms.NAME.*`. It is empty for a network that the agent lacks.
        """
        if which not in ("online", "target", "policy"):
            raise ConfigError(f"There is no network {which!r}. Use online, target or policy.")
        network = self.networks().get(which)
        terms = {"online": self.loss_terms, "target": self.terms.target}.get(which, {})
        return {**dict(network.named_parameters() if network else ()), **_term_parameters(terms)}

    def fresh_parameters(self) -> dict[str, Tensor]:
        """Newly initialised values for `parameters()`, drawn from torch's global generator."""
        network = QNetwork(self.online.spec, self.online.settings)
        terms = self.terms.fresh(network)
        fresh = {**dict(network.named_parameters()), **_term_parameters(terms)}
        return {name: value.detach().to(self.device) for name, value in fresh.items()}

    def fit_normalizer(self, observations: Array) -> None:
        for network in self.networks().values():
            network.scaler.fit(observations)

    def calibrate(self, replay: ReplayBuffer, steps: int | None = None) -> None:
        """Fits the scales of the observations and the values to `replay`, or widens them for it.

        With `steps`, it looks only at so many of each env's latest.
        """
        networks, steps = list(self.networks().values()), steps or len(replay.frames.steps)
        gamma = max(self.settings.gamma, self.horizon.gamma)
        calibrate_inputs(
            networks, partial(normalizer_samples, replay), latest_observations(replay, steps)
        )
        # Twice as far back, so that each return is seen with many steps after it.
        calibrate_values(networks, replay, 2 * steps, gamma, trained=self.updates > 0)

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

    def update(
        self, batch: Batch | DeviceBatch, step: int = 0, apply: Apply | None = None
    ) -> UpdateResult:
        """Takes a gradient step, unless a target, the loss or the gradient is not finite."""
        if self.target is None:
            batch = with_whole_returns(self, batch)
        tensors = to_device(batch, self.device) if isinstance(batch, Batch) else batch
        sequences = tensors.sequences
        if (needed := self.terms.sequence_steps) > (sequences.mask.shape[1] if sequences else 0):
            raise DqnError(
                f"A loss term needs sequences of {needed} steps, and this batch lacks them. Set "
                "replay.horizon = agent.horizon before you sample."
            )
        with self.seeded_noise():
            return (apply or self.apply)(tensors, self.count_update(step))

    def count_update(self, step: int) -> Rates:
        """The host's half of an update: it advances the counters and reads the schedules."""
        settings, learning_rate, moves = self.settings, self.learning_rate(step), 0
        self.updates += 1
        if self._targets:
            # Each update counts as a fixed number of steps, so the env count cannot shift a sync.
            passed = 1 if settings.target.period_updates else settings.steps_per_update
            moves = self._target_ticker.advance(passed)
            self.target_syncs += moves
        average_rate = 1 / min(self.updates, settings.policy_average_updates)
        return Rates(learning_rate, self.terms.weights(step), average_rate, moves)

    def apply(
        self, batch: DeviceBatch, rates: Rates, function: UpdateFunction | None = None
    ) -> UpdateResult:
        """The device's half of an update. It calls `update`, and gathers the metrics."""
        if self._needs_train_mode:
            self.online.train()
        logged: Logged = []
        history = history_of(batch.states)
        with collecting(logged), unrolling_once(history) if history else nullcontext():
            result = (function or update)(self, batch, rates)
        if self._needs_train_mode:
            self.online.eval()
        weights = zip(self.terms.active, rates.term_weights, strict=True)
        metrics = {
            **means_by_name(logged),
            **result.metrics,
            **{f"LossWeight/{name}": weight for name, weight in weights},
            "Loss": result.loss,
            "Learner/QValue": result.mean_q,
            "Learner/GradientNorm": result.gradient_norm,
        }
        return result._replace(metrics=metrics)

    def augment(self, observations: Tensor) -> Tensor:
        """Draws the agent's augmentation afresh. Without one, it changes nothing."""
        change = partial(augment, settings=self.settings.augmentation)
        return changed(observations, change) if self.online.memory else change(observations)

    def record_gradients(self, gradients: list[Tensor]) -> None:
        named = zip(self.optimizer.names, gradients, strict=True)
        self.gradients = {name: g.clone() for name, g in named} if self.keep_gradients else {}

    def move_target(self, moves: int, skip: Tensor) -> None:
        """Moves the target network by `agent.target.tau` to the online one. At 1 it copies."""
        self.online.track_spectral_norms()
        for _ in range(moves):
            for follower in self._targets:
                follower.move(self.settings.target.tau, skip)

    def move_average(self, rate: float | Tensor, skip: Tensor) -> None:
        if self._average:
            self._average.move(rate, skip)

    def best_next_values(self, batch: Batch, q_values: QValues | None = None) -> Array:
        """max_a Q(s', a) by the online network, from which lambda-returns are made."""
        states: Any = next_states(batch, self.device)
        values: Array = (q_values or QNetwork.q_values)(self.online, states, Use.GREEDY).max(axis=1)
        return values

    def seeded_noise(self) -> AbstractContextManager[None]:
        """Gives torch's generator the next seed, for one update or one step of acting."""
        return seeded(self.device, int(self._noise_seeds.integers(2**63)))

    def _frozen_copy(self) -> QNetwork:
        # Moving it lays a recurrent layer's weights in one block again, as cuDNN wants them.
        return copy.deepcopy(self.online).requires_grad_(False).to(self.device)

    def networks(self) -> dict[str, QNetwork]:
        """By name: `online`, and `target` and `policy` if they are networks of their own."""
        networks = {"online": self.online}
        if self.target is not None:
            networks["target"] = self.target
        if self.policy is not self.actor:
            networks["policy"] = self.policy
        return networks

    def parts(self) -> dict[str, object]:
        """The parts that may keep state of their own."""
        return {
            f"target rule {self.settings.target.rule}": self.rule,
            f"exploration rule {self.settings.exploration.rule}": self.exploration,
            **{f"loss term {name}": term for name, term in self.loss_terms.items()},
            **{f"target of loss term {name}": term for name, term in self.terms.target.items()},
        }

    def is_finite(self) -> bool:
        """Returns whether all weights and all of the optimiser's state are finite."""
        arrays = [array for n in self.networks().values() for array in n.weights().values()]
        return (
            all(np.isfinite(array).all() for array in arrays)
            and all(p.isfinite().all() for p in _term_parameters(self.loss_terms).values())
            and self.optimizer.is_finite()
        )

    def load_weights(self, weights: State) -> None:
        """Puts the same weights in every network."""
        for network in self.networks().values():
            network.load_weights(weights)

    def state_dict(self) -> State:
        return {
            "networks": {name: network.weights() for name, network in self.networks().items()},
            "optimizer": self.optimizer.state_dict(),
            "updates": self.updates,
            "target_syncs": self.target_syncs,
            "target_ticker": self._target_ticker.carried,
            "rng": self._rng.bit_generator.state,
            "noise_rng": self._noise_seeds.bit_generator.state,
            "horizon_start": self._horizon_start,
            "frozen": [name for name, p in self.parameters().items() if not p.requires_grad],
            "parts": {name: save_part(name, part) for name, part in self.parts().items()},
        }

    def load_state_dict(self, state: State) -> None:
        for name, network in self.networks().items():
            # A resume may turn the averaged policy on.
            network.load_weights(state["networks"].get(name, state["networks"]["online"]))
        self.optimizer.load_state_dict(state["optimizer"])
        self.updates, self.target_syncs = state["updates"], state["target_syncs"]
        self._target_ticker.restore(state["target_ticker"])
        self._rng.bit_generator.state = state["rng"]
        self._noise_seeds.bit_generator.state = state["noise_rng"]
        self._horizon_start = state["horizon_start"]
        for name, parameter in zip(self.optimizer.names, self.optimizer.parameters, strict=True):
            parameter.requires_grad_(name not in state["frozen"])
        for name, part in self.parts().items():
            load_part(name, part, state["parts"].get(name))
