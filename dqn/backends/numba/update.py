"""One gradient step by the fused passes. It uses the same random draws as `update`."""

import math
from functools import partial
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from dqn.agent import Agent
from dqn.agent.optimizer import Optimizer
from dqn.agent.targets import double_rule, max_rule
from dqn.agent.transfer import DeviceBatch
from dqn.agent.update import Rates, Trainable, UpdateResult
from dqn.backends.numba.adam import FusedAdam
from dqn.backends.numba.augmentation import fused_augment
from dqn.backends.numba.helper import SMALLEST_TASK, Helper
from dqn.backends.numba.losses import Targets, head_losses
from dqn.backends.numba.network.buffers import as_array, is_transposed
from dqn.backends.numba.network.passes import Outputs, Pass
from dqn.backends.numba.terms import term_losses, through_head
from dqn.backends.shortcuts import adam_shortcut, taking
from dqn.networks import QNetwork, Use
from dqn.types import Array

ALIGNMENT = 16  # floats in a cache line
MEMORY_BOUND = 16  # the multiplications that take as long as one float's way from memory


class Gradients:
    """The gradients of all of a network's parameters, in one flat buffer."""

    def __init__(self, network: QNetwork) -> None:
        parameters = list(network.parameters())
        starts = [0, *accumulate(-(-p.numel() // ALIGNMENT) * ALIGNMENT for p in parameters)]
        self._flat = torch.zeros(starts[-1], dtype=torch.float32, device="cpu")
        self._halves = self._flat.chunk(2)
        self._tensors = {
            parameter: self._flat.as_strided(parameter.shape, parameter.stride(), start)
            for parameter, start in zip(parameters, starts, strict=False)
        }

    def tensor(self, parameter: Tensor) -> Tensor:
        return self._tensors[parameter]  # type: ignore[index]

    def array(self, parameter: Tensor) -> Array:
        return as_array(self.tensor(parameter))

    def norm(self, helper: Helper) -> float:
        if MEMORY_BOUND * len(self._halves[1]) < SMALLEST_TASK:
            return math.sqrt(self._flat.dot(self._flat).item())
        squares = [0.0, 0.0]

        def square(at: int) -> None:
            squares[at] = self._halves[at].dot(self._halves[at]).item()

        with helper.together():
            helper.defer(partial(square, 1), MEMORY_BOUND * len(self._halves[1]))
            square(0)
        return math.sqrt(sum(squares))


class FusedUpdate:
    """Holds the buffers for batches of up to `capacity`."""

    def __init__(self, agent: Agent, capacity: int, helper: Helper) -> None:
        online, target, optimizer = agent.online, agent.target, agent.optimizer
        average = agent.networks().get("policy")
        self.capacity = capacity
        self._agent, self._helper = agent, helper
        self._gradients = Gradients(online)
        self._online = Pass(online, capacity, self._gradients.array)
        self._target = target and Pass(target, capacity)
        self._for_rule = None  # the pass that the double or the Munchausen rule asks for
        if target and agent.rule is not max_rule:
            by_online = agent.rule is double_rule or agent.settings.target.munchausen.online_bonus
            self._for_rule = Pass(online if by_online else target, capacity)
        self._parameters = list(online.parameters())
        trained = set(optimizer.parameters)
        self._unknown = {parameter for parameter in self._parameters if parameter not in trained}
        self._adam = None
        if isinstance(optimizer, Optimizer) and optimizer.is_adam and not self._unknown:
            gradients = [self._gradients.array(parameter) for parameter in optimizer.parameters]
            averages = [average.get_parameter(name) for name in optimizer.names] if average else []
            columns = [optimizer.parameters, *optimizer.moments()[:2], *[averages] * bool(averages)]
            if all(len({*map(is_transposed, row)}) == 1 for row in zip(*columns, strict=True)):
                self._adam = FusedAdam(optimizer, gradients, averages, helper)

    def __call__(self, agent: Trainable, batch: DeviceBatch, rates: Rates) -> UpdateResult:
        count = len(batch.actions)
        actions = np.ascontiguousarray(batch.actions.numpy())
        with np.errstate(all="ignore"):  # the guards report what is not finite
            outputs, targets = self._predict(batch)
            losses, errors, gradient = head_losses(
                agent.online.head, agent.settings.loss, outputs, actions, targets
            )
            shares = np.full(count, 1 / count, np.float32)
            if batch.weights is not None:
                shares *= batch.weights.numpy()
            gradient *= shares[:, None]
            losses = losses + self._online.penalties()
            backward = partial(self._online.backward, gradient, actions, shares, self._helper.defer)
            metrics = {}
            if agent.terms.active:
                pull = np.zeros_like(outputs.q_values)
                for name, weight in zip(agent.terms.active, rates.term_weights, strict=True):
                    term = agent.terms.online[name]
                    added, slopes = term_losses(term, agent.online, outputs.q_values, batch)
                    losses = losses + float(weight) * added
                    pull += float(weight) * shares[:, None] * slopes
                    metrics[f"Loss/{name}"] = float(added.mean())
                backward = partial(backward, through_head(agent.online, outputs, pull))
            with self._helper.together():
                backward()
            frozen = [p for p in self._parameters if not p.requires_grad or p in self._unknown]
            for parameter in frozen:
                self._gradients.tensor(parameter).zero_()
            loss, norm = float((losses * shares).sum()), self._gradients.norm(self._helper)
            q_values, expected = map(
                self._online.in_env_units, (outputs.q_values, targets.expected)
            )
            mean_q = q_values[np.arange(count), actions].sum() / count
            largest_q, largest_target = np.abs(q_values).max(), np.abs(expected).max()
            statistics = np.array([loss, mean_q, largest_q, largest_target, norm], np.float32)
        skip = not math.isfinite(loss + norm + float(largest_target))
        skipped = torch.from_numpy(np.array(skip))
        gradients = [self._gradients.tensor(parameter) for parameter in agent.optimizer.parameters]
        limit = agent.settings.optimizer.max_gradient_norm
        divisor = 1.0 if limit is None else max(1.0, norm / limit)
        is_averaged = False
        with torch.no_grad():
            agent.record_gradients(gradients)
            if self._adam and not (skip or frozen):
                is_averaged = float(rates.average_rate) < 1  # at 1 the agent copies, which is exact
                self._adam.step(float(rates.learning_rate), divisor, float(rates.average_rate))
            elif not skip:
                with taking(adam_shortcut(agent.optimizer)):
                    size = torch.tensor(divisor)
                    agent.optimizer.step(gradients, rates.learning_rate, size, skipped)
            if rates.target_moves:
                agent.move_target(rates.target_moves, skipped)
            if not is_averaged:
                agent.move_average(rates.average_rate, skipped)
        scalars = torch.from_numpy(statistics).unbind()
        return UpdateResult._make([*scalars, torch.from_numpy(errors), metrics])

    def _predict(self, batch: DeviceBatch) -> tuple[Outputs, Targets]:
        """Runs the passes side by side, and then the target rule."""
        agent, found, seen = self._agent, dict[Pass, Outputs](), dict[Pass, Array]()

        def run(chosen: Pass, observations: Tensor) -> None:
            seen[chosen] = observations.contiguous().numpy()
            found[chosen] = chosen.forward(seen[chosen])

        def q_values_of(chosen: Pass) -> Tensor:
            return torch.from_numpy(chosen.in_env_units(found[chosen].q_values, seen[chosen]))

        def start(chosen: Pass, observations: Tensor, use: Use) -> None:
            chosen.draw_noise(len(observations), use)
            self._helper.defer(partial(run, chosen, observations))

        with self._helper.together():
            states = fused_augment(batch.states, agent.settings.augmentation)
            if self._target:
                next_states = fused_augment(batch.next_states, agent.settings.augmentation)
                start(self._target, next_states, Use.TARGET)
            if self._for_rule and agent.rule is double_rule:
                start(self._for_rule, next_states, Use.EXPLORE)
            elif self._for_rule:
                start(self._for_rule, states, Use.GREEDY)
            self._online.draw_noise(len(states), Use.LEARN)
            run(self._online, states)

        def for_rule(observations: Tensor, /, *, use: Use = Use.EXPLORE) -> Tensor:
            assert self._for_rule
            return q_values_of(self._for_rule)

        outputs = found[self._online]
        if self._target:
            following = found[self._target]
            backup = agent.rule(batch, q_values_of(self._target), for_rule, for_rule)
            policy, rewards, discounts = (part.contiguous().numpy() for part in backup)
        else:  # the rewards are whole returns
            following = Outputs(*map(np.zeros_like, outputs))
            policy = following.q_values
            rewards, discounts = (
                part.contiguous().numpy() for part in (batch.rewards, batch.discounts)
            )
        if agent.online.value_scale.is_on:
            rewards = (rewards - (1 - discounts) * self._online.offset) / self._online.scale
        expected = rewards + discounts * (policy * following.q_values).sum(1)
        return outputs, Targets(policy, rewards, discounts, following, expected)
