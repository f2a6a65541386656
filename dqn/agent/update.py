"""One gradient step. It uses only tensor operations, so the host never waits for the device."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dqn.agent.augmentation import augment
from dqn.agent.optimizer import Optimizer
from dqn.agent.targets import TargetRule
from dqn.agent.transfer import DeviceBatch
from dqn.networks import Backup, Prediction, QNetwork, Use
from dqn.networks.losses import LOSSES
from dqn.settings import AgentSettings


class UpdateResult(NamedTuple):
    """These tensors are on the learner's device, so reading one waits for the update."""

    loss: Tensor
    mean_q: Tensor
    largest_q: Tensor
    largest_target: Tensor
    gradient_norm: Tensor
    td_errors: Tensor


class Scored(NamedTuple):
    """A batch's loss, and the values that were computed on the way to it."""

    loss: Tensor  # a scalar
    q_values: Tensor  # (batch, actions)
    taken_q: Tensor  # (batch,): the Q-value of the action taken
    errors: Tensor  # (batch,): these set the priorities


class _LossModule(nn.Module):
    """Makes the loss a module's `forward`, which is all that `functional_call` can call."""

    def __init__(self, online: QNetwork, compute_loss: Callable[..., Scored]) -> None:
        super().__init__()
        self.online = online
        self._compute_loss = compute_loss

    def forward(self, batch: DeviceBatch, following: Prediction, backup: Backup) -> Scored:
        return self._compute_loss(batch, following, backup)


@dataclass(frozen=True)
class Update:
    online: QNetwork
    target: QNetwork | None  # without one, a batch's rewards are its whole targets
    rule: TargetRule
    optimizer: Optimizer
    settings: AgentSettings
    _loss_module: _LossModule = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_loss_module", _LossModule(self.online, self._compute_loss))

    def __call__(
        self, batch: DeviceBatch, learning_rate: float | Tensor
    ) -> tuple[UpdateResult, Tensor]:
        """Also returns whether the step was skipped because of a non-finite value."""
        with torch.no_grad():
            batch = batch._replace(states=augment(batch.states, self.settings.augmentation))
            following, backup = self._bootstrap(batch)
            targets = backup.apply(following.q_values[:, :, None])
        gradients, scored = self._differentiate(batch, following, backup)
        with torch.no_grad():
            loss, norm = scored.loss.detach(), gradient_norm(gradients)
            skip, largest_q, largest_target = check_finite(scored.q_values, targets, loss, norm)
            limit = self.settings.optimizer.max_gradient_norm
            divisor = None if limit is None else (norm / limit).clamp(min=1.0)
            self.optimizer.step(gradients, learning_rate, divisor, skip)
            statistics = (loss, scored.taken_q.mean(), largest_q, largest_target, norm)
            return UpdateResult(*statistics, scored.errors.detach()), skip

    @property
    def _bfloat16(self) -> bool:
        return self.settings.precision == "bfloat16"

    def _bootstrap(self, batch: DeviceBatch) -> tuple[Prediction, Backup]:
        """Returns the target network's prediction for the next states, and the rule's backup."""
        if self.target is None:
            zeros = batch.rewards.new_zeros(len(batch.rewards), self.online.head.num_actions)
            backup = Backup(zeros, batch.rewards, batch.discounts)
            return Prediction(zeros, zeros[:, :, None]), backup
        batch = batch._replace(next_states=augment(batch.next_states, self.settings.augmentation))
        following = self.target.predict(batch.next_states, Use.TARGET, self._bfloat16)
        online, target = (
            partial(network, bfloat16=self._bfloat16, use=Use.EXPLORE)
            for network in (self.online, self.target)
        )
        return following, self.rule(batch, following.q_values, online, target)

    def _differentiate(
        self, batch: DeviceBatch, following: Prediction, backup: Backup
    ) -> tuple[list[Tensor], Scored]:
        if not torch.compiler.is_compiling():
            scored = self._compute_loss(batch, following, backup)
            parameters = self.optimizer.parameters
            return list(
                torch.autograd.grad(scored.loss, parameters, materialize_grads=True)
            ), scored

        # The compiler traces `torch.func` into one graph, where autograd's engine would split it.
        def loss_of(weights: dict[str, Tensor]) -> tuple[Tensor, tuple[Tensor, ...]]:
            scored = torch.func.functional_call(
                self._loss_module, weights, (batch, following, backup), tie_weights=False
            )
            return scored.loss, tuple(scored)

        named = zip(self.optimizer.names, self.optimizer.parameters, strict=True)
        gradients, outputs = torch.func.grad(loss_of, has_aux=True)(
            {f"online.{name}": parameter.detach() for name, parameter in named}
        )
        return list(gradients.values()), Scored(*outputs)

    def _compute_loss(self, batch: DeviceBatch, following: Prediction, backup: Backup) -> Scored:
        q_values, outputs, fractions = self.online.predict(batch.states, Use.LEARN, self._bfloat16)
        actions = batch.actions[:, None]
        taken = Prediction(
            q_values.gather(1, actions).squeeze(1),
            outputs.gather(1, actions[:, :, None].expand(-1, 1, outputs.shape[2])).squeeze(1),
            fractions,
        )
        losses, errors = self.online.head.loss(taken, following, backup, LOSSES[self.settings.loss])
        loss = (losses if batch.weights is None else losses * batch.weights).mean()
        return Scored(loss, q_values, taken.q_values, errors)


def gradient_norm(gradients: list[Tensor]) -> Tensor:
    # A dot product reads a tensor several times as fast as `norm` does on a CPU.
    flat = [(g.permute(0, 2, 3, 1) if g.ndim == 4 else g).reshape(-1) for g in gradients]
    return torch.stack([g.dot(g) for g in flat]).sum().sqrt()


def check_finite(
    q_values: Tensor, targets: Tensor, loss: Tensor, norm: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns whether to skip the step, and the largest absolute Q-value and target."""
    largest_target = targets.abs().amax()  # C51 would clip an infinite one out of its loss
    return ~(loss + norm + largest_target).isfinite(), q_values.abs().amax(), largest_target
