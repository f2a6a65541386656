"""One gradient step by the fused passes. It draws the plain update's very random numbers."""

import math
from functools import partial
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from dqn.agent.fused.adam import FusedAdam
from dqn.agent.fused.augmentation import fused_augment
from dqn.agent.fused.helper import Helper
from dqn.agent.fused.losses import Targets, head_losses
from dqn.agent.optimizer import Optimizer
from dqn.agent.targets import double_rule, max_rule
from dqn.agent.transfer import DeviceBatch
from dqn.agent.update import Stepped, Update
from dqn.networks import QNetwork, Use
from dqn.networks.fused.buffers import as_array
from dqn.networks.fused.passes import Outputs, Pass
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
        squares = [0.0, 0.0]

        def square(at: int) -> None:
            squares[at] = self._halves[at].dot(self._halves[at]).item()

        with helper.together():
            helper.defer(partial(square, 1), MEMORY_BOUND * len(self._halves[1]))
            square(0)
        return math.sqrt(sum(squares))


class FusedUpdate:
    """Holds the buffers for batches of up to `capacity`."""

    def __init__(
        self, plain: Update, average: QNetwork | None, capacity: int, helper: Helper
    ) -> None:
        """`average` is the network that follows the online one in each update, if there is one."""
        online, target, optimizer = plain.online, plain.target, plain.optimizer
        self.capacity = capacity
        self._plain, self._helper = plain, helper
        self._gradients = Gradients(online)
        self._online = Pass(online, capacity, self._gradients.array)
        self._target = target and Pass(target, capacity)
        self._for_rule = None  # the pass that the double or the Munchausen rule asks for
        if target and plain.rule is not max_rule:
            by_online = plain.rule is double_rule or plain.settings.target.munchausen.online_bonus
            self._for_rule = Pass(online if by_online else target, capacity)
        self._parameters = list(online.parameters())
        trained = set(optimizer.parameters)
        self._unknown = {parameter for parameter in self._parameters if parameter not in trained}
        self._adam = None
        if isinstance(optimizer, Optimizer) and optimizer.is_adam and not self._unknown:
            gradients = [self._gradients.array(parameter) for parameter in optimizer.parameters]
            averages = [average.get_parameter(name) for name in optimizer.names] if average else []
            self._adam = FusedAdam(optimizer, gradients, averages, helper)

    def __call__(
        self, batch: DeviceBatch, learning_rate: float, average_rate: float, keep_gradients: bool
    ) -> Stepped:
        plain, count = self._plain, len(batch.actions)
        actions = np.ascontiguousarray(batch.actions.numpy())
        with np.errstate(all="ignore"):  # the guards report what is not finite
            outputs, targets = self._predict(batch)
            losses, errors, gradient = head_losses(
                plain.online.head, plain.settings.loss, outputs, actions, targets
            )
            shares = np.full(count, 1 / count, np.float32)
            if batch.weights is not None:
                shares *= batch.weights.numpy()
            gradient *= shares[:, None]
            losses = losses + self._online.penalties()
            with self._helper.together():
                self._online.backward(gradient, actions, shares, self._helper.defer)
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
        kept = (
            [gradient.clone() for gradient in self._trained_gradients()] if keep_gradients else []
        )
        limit = plain.settings.optimizer.max_gradient_norm
        divisor = 1.0 if limit is None else max(1.0, norm / limit)
        averaged = False
        if self._adam and not (skip or frozen):
            averaged = average_rate < 1  # at 1 the caller copies, which is exact
            self._adam.step(learning_rate, divisor, average_rate)
        elif not skip:
            gradients = self._trained_gradients()
            plain.optimizer.step(gradients, learning_rate, torch.tensor(divisor), skipped)
        results = (*torch.from_numpy(statistics).unbind(), torch.from_numpy(errors))
        return Stepped(results, {}, skipped, kept, averaged)

    def _trained_gradients(self) -> list[Tensor]:
        return [self._gradients.tensor(parameter) for parameter in self._plain.optimizer.parameters]

    def _predict(self, batch: DeviceBatch) -> tuple[Outputs, Targets]:
        """Runs the passes side by side, and then the target rule."""
        plain, found, seen = self._plain, dict[Pass, Outputs](), dict[Pass, Array]()

        def run(chosen: Pass, observations: Tensor) -> None:
            seen[chosen] = observations.contiguous().numpy()
            found[chosen] = chosen.forward(seen[chosen])

        def q_values_of(chosen: Pass) -> Tensor:
            return torch.from_numpy(chosen.in_env_units(found[chosen].q_values, seen[chosen]))

        def start(chosen: Pass, observations: Tensor, use: Use) -> None:
            chosen.draw_noise(len(observations), use)
            self._helper.defer(partial(run, chosen, observations))

        with self._helper.together():
            states = fused_augment(batch.states, plain.settings.augmentation)
            if self._target:
                next_states = fused_augment(batch.next_states, plain.settings.augmentation)
                start(self._target, next_states, Use.TARGET)
            if self._for_rule and plain.rule is double_rule:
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
            backup = plain.rule(batch, q_values_of(self._target), for_rule, for_rule)
            policy, rewards, discounts = (part.contiguous().numpy() for part in backup)
        else:  # the rewards are whole returns
            following = Outputs(*map(np.zeros_like, outputs))
            policy = following.q_values
            rewards, discounts = (
                part.contiguous().numpy() for part in (batch.rewards, batch.discounts)
            )
        if plain.online.value_scale.is_on:
            rewards = (rewards - (1 - discounts) * self._online.offset) / self._online.scale
        expected = rewards + discounts * (policy * following.q_values).sum(1)
        return outputs, Targets(policy, rewards, discounts, following, expected)
