"""One gradient step. It uses only tensor operations, so the host never waits for the device."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dqn.agent.augmentation import augment
from dqn.agent.loss_terms import LossInputs
from dqn.agent.optimizer import AnyOptimizer
from dqn.agent.targets import TargetRule, keep_to_legal
from dqn.agent.term_set import TermSet
from dqn.agent.transfer import DeviceBatch, Sequences
from dqn.networks import Backup, Prediction, QNetwork, Use
from dqn.networks.losses import LOSSES
from dqn.settings import AgentSettings
from dqn.settings.fields import is_plugin


class _UpdateFields(NamedTuple):
    loss: Tensor
    mean_q: Tensor
    largest_q: Tensor
    largest_target: Tensor
    gradient_norm: Tensor
    td_errors: Tensor


class UpdateResult(_UpdateFields):
    """These tensors are on the learner's device, so reading one waits for the update."""

    metrics: Mapping[str, Any] = MappingProxyType({})
    """By name: `Loss`, the `Learner/` statistics, and whatever the parts added."""


class Stepped(NamedTuple):
    """What an update gives to the agent."""

    statistics: tuple[Tensor, ...]  # the fields of `UpdateResult`
    metrics: dict[str, Any]  # those of the loss terms
    skip: Tensor  # whether a non-finite value kept the step from being taken
    gradients: list[Tensor]  # empty unless they were asked for
    averaged: bool = False  # whether the step has also moved the averaged policy


class Scored(NamedTuple):
    """A batch's loss, and the values that were computed on the way to it."""

    loss: Tensor  # a scalar
    q_values: Tensor  # (batch, actions)
    taken_q: Tensor  # (batch,): the Q-value of the action taken
    errors: Tensor  # (batch,): these set the priorities
    metrics: dict[str, Any]


class _LossModule(nn.Module):
    """Makes the loss a module's `forward`, which is all that `functional_call` can call."""

    def __init__(self, trained: list[nn.Module], compute_loss: Callable[..., Scored]) -> None:
        super().__init__()
        self.trained = nn.ModuleList(trained)
        self._compute_loss = compute_loss

    def forward(self, *arguments: Any) -> Scored:
        return self._compute_loss(*arguments)


class Update:
    def __init__(
        self,
        online: QNetwork,
        target: QNetwork | None,
        rule: TargetRule,
        optimizer: AnyOptimizer,
        settings: AgentSettings,
        terms: TermSet,
    ) -> None:
        """Without a `target`, a batch's rewards are its whole targets."""
        self.online, self.target, self.rule = online, target, rule
        self.optimizer, self.settings, self.terms = optimizer, settings, terms
        self._loss_module = _LossModule([online, *terms.online.values()], self._compute_loss)
        names = {id(p): name for name, p in self._loss_module.named_parameters()}
        self._parameter_names = [names[id(parameter)] for parameter in optimizer.parameters]

    def __call__(
        self,
        batch: DeviceBatch,
        learning_rate: float | Tensor,
        sequences: Sequences | None = None,
        term_weights: Sequence[float | Tensor] = (),
        keep_gradients: bool = False,
    ) -> Stepped:
        with torch.no_grad():
            batch = batch._replace(states=self._augment(batch.states))
            following, backup = self._bootstrap(batch)
            targets = backup.apply(following.q_values[:, :, None])
        gradients, scored = self._differentiate(batch, following, backup, sequences, term_weights)
        with torch.no_grad():
            loss, norm = scored.loss.detach(), gradient_norm(gradients)
            skip, largest_q, largest_target = check_finite(scored.q_values, targets, loss, norm)
            kept = [gradient.clone() for gradient in gradients] if keep_gradients else []
            limit = self.settings.optimizer.max_gradient_norm
            divisor = None if limit is None else (norm / limit).clamp(min=1.0)
            self.optimizer.step(gradients, learning_rate, divisor, skip)
            statistics = (loss, scored.taken_q.mean(), largest_q, largest_target, norm)
            return Stepped((*statistics, scored.errors.detach()), scored.metrics, skip, kept)

    def _augment(self, observations: Tensor) -> Tensor:
        fused = self.online.fused
        if fused and observations.dtype == torch.uint8 and fused.encodes(observations):
            from dqn.agent.fused.augmentation import fused_augment

            return fused_augment(observations, self.settings.augmentation)
        return augment(observations, self.settings.augmentation)

    @property
    def _bfloat16(self) -> bool:
        return self.settings.precision == "bfloat16"

    def _bootstrap(self, batch: DeviceBatch) -> tuple[Prediction, Backup]:
        """Returns the target network's prediction for the next states, and the rule's backup."""
        if self.target is None:
            zeros = batch.rewards.new_zeros(len(batch.rewards), self.online.head.num_actions)
            backup = Backup(zeros, batch.rewards, batch.discounts)
            return Prediction(zeros, zeros[:, :, None]), backup
        batch = batch._replace(next_states=self._augment(batch.next_states))
        following = self.target.predict(batch.next_states, Use.TARGET, self._bfloat16)
        online, target = (
            partial(network, bfloat16=self._bfloat16, use=Use.EXPLORE)
            for network in (self.online, self.target)
        )
        backup = self.rule(batch, following.q_values, online, target)
        if self.online.spec.is_masked and is_plugin(self.settings.target.rule):
            backup = keep_to_legal(backup, self.online.legal_actions(batch.next_states))
        return following, backup

    def _differentiate(self, *arguments: Any) -> tuple[list[Tensor], Scored]:
        """Returns the gradient of `_compute_loss(*arguments)`, and its result."""
        if not torch.compiler.is_compiling():
            scored = self._compute_loss(*arguments)
            parameters = self.optimizer.parameters
            trained = [parameter for parameter in parameters if parameter.requires_grad]
            found = iter(torch.autograd.grad(scored.loss, trained, materialize_grads=True))
            return [
                next(found) if p.requires_grad else torch.zeros_like(p) for p in parameters
            ], scored

        # The compiler traces `torch.func` into one graph, where autograd's engine would split it.
        def loss_of(weights: dict[str, Tensor]) -> tuple[Tensor, tuple[Any, ...]]:
            scored = torch.func.functional_call(
                self._loss_module, weights, arguments, tie_weights=False
            )
            return scored.loss, tuple(scored)

        named = zip(self._parameter_names, self.optimizer.parameters, strict=True)
        by_name, outputs = torch.func.grad(loss_of, has_aux=True)(
            {name: parameter.detach() for name, parameter in named}
        )
        pairs = zip(by_name.values(), self.optimizer.parameters, strict=True)
        return [g if p.requires_grad else torch.zeros_like(g) for g, p in pairs], Scored(*outputs)

    def _compute_loss(
        self,
        batch: DeviceBatch,
        following: Prediction,
        backup: Backup,
        sequences: Sequences | None,
        term_weights: Sequence[float | Tensor],
    ) -> Scored:
        features = self.online.features(batch.states, self._bfloat16)
        q_values, outputs, fractions, penalty = prediction = self.online.head(features, Use.LEARN)
        units = self.online.value_scale
        actions = batch.actions[:, None]
        taken = Prediction(
            q_values.gather(1, actions).squeeze(1),
            outputs.gather(1, actions[:, :, None].expand(-1, 1, outputs.shape[2])).squeeze(1),
            fractions,
        )
        following, backup = units.to_head(following, backup)
        losses, errors = self.online.head.loss(taken, following, backup, LOSSES[self.settings.loss])
        losses = losses if penalty is None else losses + penalty
        prediction, taken = units.to_env(prediction), units.to_env(taken)
        metrics: dict[str, Any] = {}
        if self.terms.active:
            inputs = LossInputs(
                batch,
                features,
                prediction,
                self.online,
                self.target,
                None,
                sequences,
                self._augment,
            )
            for weight, (added, named) in zip(term_weights, self.terms.losses(inputs), strict=True):
                losses = losses + weight * added
                metrics.update(named)
        loss = (losses if batch.weights is None else losses * batch.weights).mean()
        return Scored(loss, prediction.q_values, taken.q_values, errors, metrics)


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
