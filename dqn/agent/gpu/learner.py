"""Launches each update as one graph, from drawing its batch to setting the new priorities."""

import logging
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dqn.agent.agent import Rates
from dqn.agent.gpu.acting import DeviceActor
from dqn.agent.gpu.graphs import Graphs, Outputs
from dqn.agent.gpu.results import Names, pack, unpack
from dqn.agent.learner import Drawn, Learner, RolloutLearner
from dqn.agent.optimizer import TorchOptimizer
from dqn.agent.transfer import DeviceBatch, with_sequences
from dqn.replay.custom_sampler import CustomSampler
from dqn.replay.device.comparison import first_mismatch
from dqn.replay.device.mirror import Mirror
from dqn.replay.device.priorities import DevicePriorities
from dqn.replay.device.returns import lambda_returns
from dqn.replay.rollout import Rollout
from dqn.support.devices import staged, upload
from dqn.types import Array, Batch, Horizon, State

logger = logging.getLogger(__name__)
Body = Callable[..., Outputs]
"""Takes an update's rates, its other numbers as one tensor, and any further tensors."""


class Launched(NamedTuple):
    """An update whose results are still on the device."""

    steps: int
    row: Tensor
    names: Names
    batch: Batch | None  # if the host assembled it
    horizon: Horizon
    first_id: int  # that of the oldest transition when the batch was drawn


class DeviceLearner(Learner):
    """Without a `mirror`, the host assembles the batches, and a graph holds the rest."""

    def __init__(
        self, *arguments: Any, mirror: Mirror | None, graphs: bool, compiled: bool = False
    ) -> None:
        super().__init__(*arguments)
        agent = self._agent
        self.mirror, self._compared = mirror, False
        self.actor = DeviceActor(agent, mirror, graphs)
        # The compiler makes a graph of its own, and torch's optimisers are stepped by the host.
        fits = not (compiled or isinstance(agent.optimizer, TorchOptimizer))
        self.graphs = Graphs("The update", agent.device, self._parts, graphs and fits)
        self.all_graphs = [self.graphs, self.actor.graphs]
        self._launched: list[Launched] = []

    def expect_changes(self) -> None:
        for graphs in self.all_graphs:
            graphs.may_be_stale = True

    def act(self, observations: Array, epsilon: float) -> Array:
        self._catch_up()
        return self.actor.act(observations, epsilon)

    def learn(self, steps: int, new_steps: int) -> None:
        self._set_shaping_weight(steps)
        self._catch_up()
        if self.mirror and not self._compared and self.is_ready(new_steps):
            self._compared = True
            if mismatch := first_mismatch(self.mirror, self._agent.horizon):
                self._drop_mirror(mismatch)
        super().learn(steps, new_steps)

    def _catch_up(self) -> None:
        if self.mirror and self.mirror.catch_up():
            for graphs in self.all_graphs:
                graphs.clear()

    def _drop_mirror(self, mismatch: str) -> None:
        assert self.mirror is not None
        logger.warning(
            "The replay on the device gives other %s than the host's, so this run goes on with "
            "buffer.storage=host.",
            mismatch,
        )
        self.mirror.close()
        self.mirror = self.actor.mirror = None
        if isinstance(sampler := self._replay.sampler, DevicePriorities):
            self._replay.sampler = sampler.on_host(self._replay.size)
        for graphs in self.all_graphs:
            graphs.clear()

    def _parts(self) -> dict[str, object]:
        agent = self._agent
        networks = {"network": agent.online, "target network": agent.target, "policy": agent.policy}
        parts = {n: part for n, part in agent.parts().items() if part is not agent.exploration}
        return networks | parts

    def _draw_and_update(self, steps: int, importance: float) -> None:
        if self.mirror is None:
            super()._draw_and_update(steps, importance)
            return
        self._set_horizon()
        replay, count = self._replay, self._agent.settings.batch_size
        if isinstance(replay.sampler, DevicePriorities):
            draws = [replay.sampler.quantiles(count)]
        else:
            slots, weights = replay.sampler.draw(replay.size, count, importance)
            draws = [slots] if weights is None else [slots, weights]
        numbers = np.concatenate([(replay.horizon.gamma, replay.size, importance), *draws])
        self._watch.lap("sampling")
        self._launch(steps, self._from_mirror, (replay.horizon.n_step, len(draws)), numbers)
        self._review_if_due()

    def _from_mirror(self, rates: Rates, numbers: Tensor) -> Outputs:
        sampler, count = self._replay.sampler, self._agent.settings.batch_size
        (gamma, size, importance), (draws, *given) = numbers[:3], numbers[3:].view(-1, count)
        weights: Tensor | None
        if isinstance(sampler, DevicePriorities):
            slots, weights = sampler.find(draws, size.long(), importance)
        else:
            slots, weights = draws.long(), given[0].float() if given else None
        result = self._agent.apply(self._gather(slots, gamma, weights), rates)
        if isinstance(sampler, DevicePriorities):
            taken = (result.loss + result.gradient_norm + result.largest_target).isfinite()
            sampler.set_from(slots, result.td_errors, taken)
        return pack(result, slots)

    def _gather(
        self, slots: Tensor, gamma: Tensor, weights: Tensor | None, returns: Tensor | None = None
    ) -> DeviceBatch:
        """With a rollout's `returns`, nothing is left to bootstrap."""
        assert self.mirror is not None
        n_step, _, sequence_steps = self._replay.horizon
        found = self.mirror.gather(slots, n_step, gamma)
        if returns is not None:
            found = found._replace(rewards=returns, discounts=torch.zeros_like(returns))
        sequences = self.mirror.sequences(slots, sequence_steps, gamma) if sequence_steps else ()
        return with_sequences([*found, weights], sequences)

    def _update(self, steps: int, drawn: Drawn) -> None:
        given = [*drawn.tensors, *getattr(drawn.tensors, "sequences", ())]
        present = tuple(tensor is not None for tensor in given)

        def from_host(rates: Rates, _: Tensor, *tensors: Tensor) -> Outputs:
            remaining, count = iter(tensors), len(DeviceBatch._fields)
            fields = [next(remaining) if there else None for there in present[:count]]
            return pack(self._agent.apply(with_sequences(fields, list(remaining)), rates))

        tensors = [tensor for tensor in given if tensor is not None]
        self._launch(steps, from_host, present, np.zeros(0), *tensors, batch=drawn.batch)

    def _launch(
        self,
        steps: int,
        body: Body,
        variant: Hashable,
        numbers: Array,
        *tensors: Tensor,
        batch: Batch | None = None,
    ) -> None:
        """`variant` holds all that `body` reads from Python and that may differ between calls."""
        agent, replay = self._agent, self._replay
        with self.around_update(), agent.seeded_noise():
            rates = agent.count_update(steps)
            if self.graphs.enabled and not agent.keep_gradients:
                scheduled = (rates.learning_rate, rates.average_rate, *rates.term_weights)
                inputs = staged(np.concatenate([scheduled, numbers]), agent.device)
                function = partial(_with_rates, body, len(scheduled), rates.target_moves)
                row, names = self.graphs(function, (variant, rates.target_moves), inputs, *tensors)
                row, agent.gradients = row.clone(), {}
            else:
                row, names = body(rates, upload(numbers, agent.device), *tensors)
            first_id = replay.windows.first
            self._launched.append(Launched(steps, row, names, batch, replay.horizon, first_id))
        self._watch.lap("learning")

    @property
    def _unread(self) -> int:
        return len(self._launched)

    def review(self) -> None:
        launched, self._launched, replay = self._launched, [], self._replay
        rows = torch.cat([each.row for each in launched]).cpu().numpy() if launched else np.zeros(0)
        for each in launched:
            row, rows = rows[: len(each.row)], rows[len(each.row) :]
            statistics, errors, slots, metrics = unpack(
                row, each.names, self._agent.settings.batch_size
            )
            ids = each.first_id + (slots - each.first_id) % replay.capacity
            evidence = partial(self._evidence, each, ids)
            taken = self._record(each.steps, statistics, errors, metrics, evidence)
            weighted = each.batch is not None and each.batch.weights is not None
            if taken and (weighted or isinstance(replay.sampler, CustomSampler)):
                replay.update_priorities(each.batch.ids if each.batch else ids, np.abs(errors))
        super().review()

    def _evidence(self, launched: Launched, ids: Array) -> State:
        return dict(vars(launched.batch or self._on_host(ids, launched.horizon)))

    def _on_host(self, ids: Array, horizon: Horizon) -> Batch:
        """A batch that the device assembled, without the transitions overwritten since."""
        held = ids[ids >= self._replay.windows.first]
        return self._replay.gather(held % self._replay.capacity, horizon=horizon)


def _with_rates(body: Body, count: int, moves: int, numbers: Tensor, *tensors: Tensor) -> Outputs:
    learning_rate, average_rate, *weights = numbers[:count].float()
    return body(Rates(learning_rate, weights, average_rate, moves), numbers[count:], *tensors)


class DeviceRolloutLearner(DeviceLearner, RolloutLearner):
    def __init__(self, *arguments: Any, graphs: bool, **options: Any) -> None:
        super().__init__(*arguments, graphs=graphs, **options)
        agent = self._agent
        self._values = Graphs("The rollout's value pass", agent.device, self._parts, graphs)
        self.all_graphs.append(self._values)
        self._returns = torch.zeros(self._replay.capacity, device=agent.device)  # by slot

    def _learn_rollout(self, steps: int, due: int) -> None:
        if self.mirror is None:
            super()._learn_rollout(steps, due)
            return
        self._compute_returns()
        rollout = Rollout(self._replay, self._buffer_settings.trace_lambda)
        for _ in range(due):
            slots = rollout.draw_slots(self._agent.settings.batch_size)
            self._watch.lap("sampling")
            self._launch(steps, self._from_rollout, None, self._with_gamma(slots))
        self.review()  # before new steps replace the evidence
        self._watch.lap("learning")

    def _with_gamma(self, slots: Array) -> Array:
        return np.concatenate([[self._replay.horizon.gamma], slots])

    def _compute_returns(self) -> None:
        ring, device, count = self._replay, self._agent.device, self._agent.settings.batch_size
        slots, columns = ring.order(), []
        for chunk in np.resize(slots, (-(-len(slots) // count), count)):  # the last is filled up
            found, _ = self._values(self._one_step, None, staged(self._with_gamma(chunk), device))
            columns.append(found.clone())
        rewards, discounts, values = torch.cat(columns, 1)[:, : len(slots)]
        successors, trace = upload(ring.successors(), device), self._buffer_settings.trace_lambda
        returns = lambda_returns(rewards, discounts, values, successors, trace)
        self._returns.index_copy_(0, upload(slots, device), returns)
        self._watch.lap("learning")

    @torch.no_grad()
    def _one_step(self, numbers: Tensor) -> Outputs:
        assert self.mirror is not None
        found = self.mirror.gather(numbers[1:].long(), 1, numbers[0])
        values = self._agent.online(found.next_states).amax(1)
        return torch.stack([found.rewards, found.discounts, values]), None

    def _from_rollout(self, rates: Rates, numbers: Tensor) -> Outputs:
        slots = numbers[1:].long()
        batch = self._gather(slots, numbers[0], None, self._returns[slots])
        return pack(self._agent.apply(batch, rates), slots)

    def _on_host(self, ids: Array, horizon: Horizon) -> Batch:
        batch = super()._on_host(ids, horizon)
        returns = self._returns.cpu().numpy()[batch.ids % self._replay.capacity]
        return replace(batch, rewards=returns, discounts=np.zeros_like(returns))
