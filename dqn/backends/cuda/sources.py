"""Sources that assemble their batches on the device, from the host's random numbers."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from dqn.agent import Agent, Sequences, UpdateResult
from dqn.agent.sources import Drawn, ReplaySource, RolloutSource
from dqn.agent.transfer import DeviceBatch
from dqn.backends.cuda.backend import CudaBackend
from dqn.backends.cuda.graphs import Graphed
from dqn.backends.cuda.mirror import Mirror
from dqn.backends.cuda.priorities import DevicePriorities
from dqn.backends.cuda.returns import lambda_returns
from dqn.networks import QNetwork, Use
from dqn.replay import ReplayBuffer
from dqn.replay.custom_sampler import CustomSampler
from dqn.replay.rollout import Rollout
from dqn.settings import BufferSettings
from dqn.support.devices import staged, upload
from dqn.support.progress import Stopwatch
from dqn.types import Array, Batch, Horizon


class _Reader:
    """Reads batches from a mirror, by one graph for each n."""

    def __init__(self, mirror: Mirror, graphs: bool) -> None:
        self.mirror, self._host = mirror, mirror.host
        self.graphed = Graphed("Drawing a batch", self._assemble, mirror.device, graphs)

    def read(
        self, horizon: Horizon, *draws: Array, importance: float | None = None
    ) -> tuple[DeviceBatch, Tensor]:
        """Returns a batch and its slots, which the next call may overwrite.

        `draws` are slots and any weights, or with `importance` shares of the total priority.
        """
        if self.mirror.catch_up():
            self.graphed.clear()
        numbers = np.concatenate([(horizon.gamma, self._host.size, importance or 0), *draws])
        variant = (horizon.n_step, horizon.sequence_steps, len(draws), importance is not None)
        found: tuple[DeviceBatch, Tensor] = self.graphed(
            staged(numbers, self.mirror.device), *variant
        )
        return found

    def _assemble(
        self, numbers: Tensor, n_step: int, sequence_steps: int, rows: int, by_priority: bool
    ) -> tuple[DeviceBatch, Tensor]:
        (gamma, size, importance), (draws, *given) = numbers[:3], numbers[3:].view(rows, -1)
        slots, weights = draws.long(), given[0].float() if given else None
        if by_priority and isinstance(sampler := self._host.sampler, DevicePriorities):
            slots, weights = sampler.find(draws, size.long(), importance)
        batch = DeviceBatch(*self.mirror.gather(slots, n_step, gamma), weights)
        if sequence_steps:
            steps = self.mirror.sequences(slots, sequence_steps, gamma)
            batch = batch._replace(sequences=Sequences(*steps))
        return batch, slots

    def on_host(self, slots: Tensor | Array, first_id: int, horizon: Horizon) -> Batch:
        """A batch that was read when the oldest id was `first_id`, less what has gone since."""
        slots = slots.cpu().numpy() if isinstance(slots, Tensor) else slots
        held = slots[self.ids(slots, first_id) >= self._host.windows.first]
        return self._host.gather(held, horizon=horizon)

    def ids(self, slots: Array, first_id: int) -> Array:
        ids: Array = first_id + (slots - first_id) % self._host.capacity
        return ids

    def close(self) -> None:
        self.graphed.clear()
        self.mirror.close()


class DeviceReplaySource(ReplaySource):
    is_on_device = True

    def __init__(
        self,
        agent: Agent,
        replay: ReplayBuffer,
        settings: BufferSettings,
        watch: Stopwatch,
        mirror: Mirror,
        graphs: bool,
    ) -> None:
        super().__init__(agent, replay, settings, watch)
        self.reader = _Reader(mirror, graphs)
        self._slots = torch.zeros(0)  # of the latest batch
        self._prioritizing = None
        if isinstance(sampler := replay.sampler, DevicePriorities):
            self._prioritizing = Graphed(
                "Setting priorities", sampler.set_from, agent.device, graphs, sampler.tensors
            )
        self.graphs = [self.reader.graphed, *filter(None, [self._prioritizing])]

    def _draw(self, importance: float) -> Drawn:
        replay, count, horizon = self._replay, self._agent.settings.batch_size, self._next_horizon()
        sampler, first = replay.sampler, replay.windows.first
        if isinstance(sampler, DevicePriorities):
            batch, found = self.reader.read(
                horizon, sampler.quantiles(count), importance=importance
            )
            self._slots = found.clone()
            return Drawn(batch, partial(self.reader.on_host, self._slots, first, horizon), None)
        slots, weights = sampler.draw(replay.size, count, importance)
        batch, _ = self.reader.read(horizon, slots, *([] if weights is None else [weights]))
        ids = self.reader.ids(slots, first) if isinstance(sampler, CustomSampler) else None
        return Drawn(batch, partial(self.reader.on_host, slots, first, horizon), ids)

    def updated(self, result: UpdateResult) -> None:
        if self._prioritizing:
            self._prioritizing(self._slots, result.td_errors, result.is_finite())

    def close(self) -> None:
        self.reader.close()
        for graphed in self.graphs:
            graphed.clear()


class DeviceRolloutSource(RolloutSource):
    is_on_device = True

    def __init__(
        self,
        agent: Agent,
        replay: ReplayBuffer,
        settings: BufferSettings,
        watch: Stopwatch,
        mirror: Mirror,
        backend: CudaBackend,
    ) -> None:
        super().__init__(agent, replay, settings, watch, QNetwork.q_values)
        self.reader, self._backend = _Reader(mirror, backend.uses_graphs), backend

    def _from_rollout(self, rollout: Rollout, horizon: Horizon, count: int) -> Iterator[Drawn]:
        returns, first = self._returns(horizon.gamma), self._replay.windows.first
        nothing_left = returns.new_zeros(self._agent.settings.batch_size)
        for _ in range(count):
            slots = rollout.draw_slots(len(nothing_left))
            batch, on_device = self.reader.read(horizon, slots)
            batch = batch._replace(rewards=returns[on_device], discounts=nothing_left)
            yield Drawn(batch, partial(self._on_host, batch, slots, first, horizon), None)

    def _returns(self, gamma: float) -> Tensor:
        """The lambda-return of each slot."""
        ring, agent, count = self._replay, self._agent, self._agent.settings.batch_size
        slots, columns = ring.order(), []
        for chunk in np.resize(slots, (-(-len(slots) // count), count)):  # the last is filled up
            batch, _ = self.reader.read(Horizon(1, gamma), chunk)
            q_values = self._backend.device_q_values(agent.online, batch.next_states, Use.GREEDY)
            columns.append(torch.stack([batch.rewards, batch.discounts, q_values.amax(1)]))
        rewards, discounts, values = torch.cat(columns, 1)[:, : len(slots)]
        successors, trace = upload(ring.successors(), agent.device), self._settings.trace_lambda
        returns = lambda_returns(rewards, discounts, values, successors, trace)
        self._watch.lap("learning")
        return returns.new_zeros(ring.capacity).index_copy_(0, upload(slots, agent.device), returns)

    def _on_host(self, tensors: DeviceBatch, slots: Array, first: int, horizon: Horizon) -> Batch:
        returns, batch = tensors.rewards.cpu().numpy(), self.reader.on_host(slots, first, horizon)
        return replace(batch, rewards=returns, discounts=np.zeros_like(returns))

    def close(self) -> None:
        self.reader.close()
