"""One gradient step, made of tensor operations alone: the host never waits for the device."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from dqn.agent.losses import LOSSES
from dqn.agent.optimizer import Adam
from dqn.agent.targets import TARGET_RULES
from dqn.agent.transfer import DeviceBatch
from dqn.networks import QNetwork
from dqn.settings import AgentSettings


class UpdateResult(NamedTuple):
    """Tensors on the learner's device. Reading one waits for the update."""

    loss: Tensor
    mean_q: Tensor
    largest_q: Tensor
    largest_target: Tensor
    gradient_norm: Tensor
    td_errors: Tensor


@dataclass(frozen=True)
class Update:
    online: QNetwork
    target: QNetwork
    optimizer: Adam
    settings: AgentSettings

    def __call__(
        self, batch: DeviceBatch, learning_rate: float | Tensor
    ) -> tuple[UpdateResult, Tensor]:
        """Also returns whether the step was skipped, as one with a non-finite value is."""
        settings = self.settings
        with torch.no_grad():
            online, target = (
                partial(n, bfloat16=self._bfloat16) for n in (self.online, self.target)
            )
            next_values = TARGET_RULES[settings.target.rule](batch.next_states, online, target)
            targets = batch.rewards + batch.discounts * next_values
        gradients, loss, q_values, predictions = self._differentiate(batch, targets)
        with torch.no_grad():
            norm = gradient_norm(gradients)
            skip, largest_q, largest_target = screen(q_values, targets, loss, norm)
            limit = settings.optimizer.max_gradient_norm
            divisor = None if limit is None else (norm / limit).clamp(min=1.0)
            self.optimizer.step(gradients, learning_rate, divisor, skip)
            errors = targets - predictions
            statistics = (loss.detach(), predictions.mean(), largest_q, largest_target, norm)
            return UpdateResult(*statistics, errors), skip

    @property
    def _bfloat16(self) -> bool:
        return self.settings.precision == "bfloat16"

    def _differentiate(
        self, batch: DeviceBatch, targets: Tensor
    ) -> tuple[list[Tensor], Tensor, Tensor, Tensor]:
        """The gradients, the loss, all Q-values and those of the actions taken."""

        def score(q_values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            predictions = q_values.gather(1, batch.actions[:, None]).squeeze(1)
            losses = LOSSES[self.settings.loss](predictions, targets)
            loss = (losses if batch.weights is None else losses * batch.weights).mean()
            return loss, q_values, predictions

        if not torch.compiler.is_compiling():
            outputs = score(self.online(batch.states, self._bfloat16))
            return list(torch.autograd.grad(outputs[0], self.optimizer.parameters)), *outputs

        # The compiler traces `torch.func` into one graph, where autograd's engine would split it.
        def loss_of(weights: dict[str, Tensor]) -> tuple[Tensor, tuple[Tensor, Tensor, Tensor]]:
            inputs = (batch.states, self._bfloat16)
            outputs = score(torch.func.functional_call(self.online, weights, inputs))
            return outputs[0], outputs

        weights = {name: p.detach() for name, p in self.online.named_parameters()}
        gradients, outputs = torch.func.grad(loss_of, has_aux=True)(weights)
        loss, q_values, predictions = outputs
        return list(gradients.values()), loss, q_values, predictions


def gradient_norm(gradients: list[Tensor]) -> Tensor:
    # A dot product reads a tensor several times as fast as `norm` does on a CPU.
    flat = [(g.permute(0, 2, 3, 1) if g.ndim == 4 else g).reshape(-1) for g in gradients]
    return torch.stack([g.dot(g) for g in flat]).sum().sqrt()


def screen(
    q_values: Tensor, targets: Tensor, loss: Tensor, norm: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """For the guards: whether to skip, and the largest Q-value and target by size."""
    skip = ~(loss + norm).isfinite()  # a bad target shows in the loss
    return skip, q_values.abs().amax(), targets.abs().amax()
