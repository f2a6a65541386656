"""Runs the gradient steps, then updates priorities and metrics."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dqn.agent import Agent, UpdateResult
from dqn.agent.calibration import PERIOD, has_outsized_reward
from dqn.agent.guards import Guards, Link
from dqn.agent.term_set import weight_at
from dqn.agent.transfer import DeviceBatch, to_device
from dqn.replay import ReplayBuffer
from dqn.replay.custom_sampler import CustomSampler
from dqn.replay.rollout import rollout_batches
from dqn.schedules import Ticker, linear
from dqn.settings import BufferSettings
from dqn.support.named_metrics import Logged
from dqn.support.progress import Stopwatch
from dqn.types import Array, Batch, State

STATISTICS = ("Loss", "Learner/QValue", "Learner/TDError", "Learner/GradientNorm")


class Drawn(NamedTuple):
    """A batch on the host, and the same on the learner's device."""

    batch: Batch
    tensors: DeviceBatch


class Learner:
    """Reads the results only every `review_updates` updates, because reading waits for a GPU."""

    def __init__(
        self,
        agent: Agent,
        replay: ReplayBuffer,
        buffer: BufferSettings,
        guards: Guards,
        watch: Stopwatch,
        review_updates: int = 1,
    ) -> None:
        self._agent = agent
        self._replay = replay
        self._buffer_settings = buffer
        self._guards = guards
        self._watch = watch
        self._review_updates = review_updates
        self._ticker = Ticker(agent.settings.steps_per_update)
        self._unreviewed: list[tuple[int, Batch, UpdateResult]] = []
        self._sums = np.zeros(len(STATISTICS))
        self._summed = 0
        self._prefetched: Drawn | None = None
        self.logged: Logged = []
        """What parts logged outside an update, and what `review` has yet to read."""
        self._named: dict[str, list[float]] = {}  # the sum and the count of each
        self.around_update: Callable[[], AbstractContextManager[None]] = nullcontext
        """Entered for each update, which is how callbacks run before and after it."""

    def act(self, observations: Array, epsilon: float) -> Array:
        """Chooses the actions for the envs' current observations."""
        return self._agent.act(observations, epsilon)

    def expect_changes(self) -> None:
        """Called when a callback has had the chance to change the agent."""

    def is_ready(self, new_steps: int) -> bool:
        """Returns whether `learn` has enough data to make an update."""
        return self._replay.size >= self._agent.settings.batch_size

    def learn(self, steps: int, new_steps: int) -> None:
        """Runs the updates that are due after `new_steps` more env steps."""
        if not self.is_ready(new_steps):
            return
        buffer = self._buffer_settings
        importance = linear(
            buffer.importance_start, buffer.importance_end, buffer.importance_steps, steps
        )
        self._set_shaping_weight(steps)
        self._calibrate(steps, new_steps)
        for _ in range(self._ticker.advance(new_steps)):
            self._draw_and_update(steps, importance)

    def _draw_and_update(self, steps: int, importance: float) -> None:
        self._update(steps, self._prefetched or self._draw(importance))
        self._prefetched = self._draw(importance) if self._buffer_settings.prefetch else None
        self._review_if_due()

    def _set_shaping_weight(self, steps: int) -> None:
        self._replay.shaping_weight = weight_at(self._agent.settings.rewards.shaping, steps)

    def _calibrate(self, steps: int, new_steps: int) -> None:
        agent, replay = self._agent, self._replay
        if not agent.updates:
            agent.calibrate(replay)
        elif steps // new_steps % PERIOD == 0 or has_outsized_reward(agent.online, replay):
            agent.calibrate(replay, PERIOD)
            self._watch.lap("learning")

    def _draw(self, importance: float) -> Drawn:
        self._set_horizon()
        return self._to_device(self._replay.sample(self._agent.settings.batch_size, importance))

    def _set_horizon(self) -> None:
        self._replay.horizon = horizon = self._agent.horizon
        if self._agent.settings.horizon.is_annealed:
            self.logged += [("Learner/NStep", horizon.n_step), ("Learner/Gamma", horizon.gamma)]

    def _to_device(self, batch: Batch) -> Drawn:
        drawn = Drawn(batch, to_device(batch, self._agent.device))
        self._watch.lap("sampling")
        return drawn

    def _update(self, steps: int, drawn: Drawn) -> None:
        with self.around_update():
            result = self._agent.update(drawn.tensors, steps)
            self._unreviewed.append((steps, drawn.batch, result))
        self._watch.lap("learning")

    @property
    def _unread(self) -> int:
        return len(self._unreviewed)

    def _review_if_due(self) -> None:
        if self._unread >= self._review_updates:
            self.review()
            self._watch.lap("learning")

    def review(self) -> None:
        """Passes the unread results to the guards, the priorities and the statistics."""
        unreviewed, self._unreviewed, sampler = self._unreviewed, [], self._replay.sampler
        for steps, batch, result in unreviewed:
            statistics, errors = torch.stack(result[:-1]).tolist(), result.td_errors.cpu().numpy()
            taken = self._record(steps, statistics, errors, result.metrics, vars(batch).copy)
            if taken and (batch.weights is not None or isinstance(sampler, CustomSampler)):
                self._replay.update_priorities(batch.ids, np.abs(errors, dtype=np.float64))
        if self.logged:
            self._read_logged()

    def _record(
        self,
        steps: int,
        statistics: Sequence[float],
        td_errors: Array,
        metrics: Mapping[str, Any],
        evidence: Callable[[], State],
    ) -> bool:
        """Tells the guards and the statistics of one update. Returns whether its step was taken."""
        loss, mean_q, largest_q, largest_target, norm = statistics
        chain = {Link.TARGET: largest_target, Link.LOSS: loss, Link.GRADIENT: norm}
        if broken := [link for link, value in chain.items() if not math.isfinite(value)]:
            self.check_weights(steps, evidence())
            self._guards.record(broken[0], steps, evidence())
            return False
        units = self._agent.online.value_scale
        self._guards.check_q_value(largest_q, steps, float(units.scale) if units.is_on else 1.0)
        errors = np.abs(td_errors, dtype=np.float64)
        if not math.isfinite(errors.sum()):
            self._guards.record(Link.PRIORITY, steps, evidence())
            errors = errors[np.isfinite(errors)]
        self._sums += (loss, mean_q, errors.sum() / max(1, len(errors)), norm)
        self._summed += 1
        self.logged += [item for item in metrics.items() if item[0] not in STATISTICS]
        return True

    def _read_logged(self) -> None:
        """Reads all the tensors together, so that the host waits once."""
        tensors = [v.to(self._agent.device) for _, v in self.logged if isinstance(v, Tensor)]
        values = iter(torch.stack(tensors).tolist() if tensors else ())
        for name, value in self.logged:
            total = self._named.setdefault(name, [0.0, 0])
            total[0] += next(values) if isinstance(value, Tensor) else value
            total[1] += 1
        self.logged.clear()

    def check_weights(self, steps: int, evidence: State | None = None) -> None:
        if not self._agent.is_finite():
            self._guards.record(Link.WEIGHTS, steps, evidence or {})

    def take_statistics(self) -> dict[str, float]:
        """Returns each statistic's mean over the updates since the last call."""
        self.review()
        if (units := self._agent.online.value_scale).is_on and units.fitted:
            self._named["Learner/ValueScale"] = [float(units.scale), 1]
        sums, count = self._sums.tolist(), self._summed
        self._sums, self._summed = np.zeros(len(STATISTICS)), 0
        named, self._named = self._named, {}
        means = {name: total / count for name, total in zip(STATISTICS, sums, strict=True) if count}
        return {name: total / count for name, (total, count) in named.items()} | means

    def state_dict(self) -> State:
        return {
            "ticker": self._ticker.carried,
            "sums": self._sums,
            "summed": self._summed,
            "named": self._named,
            "prefetched": vars(self._prefetched.batch) if self._prefetched else None,
        }

    def load_state_dict(self, state: State, keep_batch: bool = True) -> None:
        """`keep_batch=False` drops a prefetched batch, for when its replay has been lost."""
        self._ticker.restore(state["ticker"])
        self._sums, self._summed = state["sums"], state["summed"]
        self._named = state.get("named", {})
        if state["prefetched"] and keep_batch:
            self._prefetched = self._to_device(Batch(**state["prefetched"]))


class RolloutLearner(Learner):
    """Waits until a whole new rollout is stored, and then runs all of its updates, as in PQN."""

    _waited = 0  # env steps since the last rollout was learned from

    def is_ready(self, new_steps: int) -> bool:
        return self._waited + new_steps >= self._replay.capacity and super().is_ready(new_steps)

    def learn(self, steps: int, new_steps: int) -> None:
        ring = self._replay
        if not self.is_ready(new_steps):
            self._waited += new_steps
            return
        due, self._waited = self._ticker.advance(ring.capacity), 0
        self._set_shaping_weight(steps)
        self._agent.calibrate(ring)
        ring.horizon = self._agent.horizon
        self._learn_rollout(steps, due)

    def _learn_rollout(self, steps: int, due: int) -> None:
        trace, batch_size = self._buffer_settings.trace_lambda, self._agent.settings.batch_size
        batches = rollout_batches(self._replay, self._best_values, trace, batch_size)
        for _ in range(due):
            self._update(steps, self._to_device(next(batches)))
            self._review_if_due()

    def _best_values(self, observations: Array) -> Array:
        self._watch.lap("sampling")
        values: Array = self._agent.online.q_values(observations).max(axis=1)
        self._watch.lap("learning")
        return values

    def state_dict(self) -> State:
        return super().state_dict() | {"waited": self._waited}

    def load_state_dict(self, state: State, keep_batch: bool = True) -> None:
        super().load_state_dict(state, keep_batch)
        self._waited = state["waited"] if keep_batch else 0
