"""A head turns features into a prediction per action, and a backup into each sample's loss.

In the equations, r, d and pi are the backup's rewards, discounts and policy, and a is the action
that was taken. Whatever is predicted for the next state s' comes from the target network. All
values here are in the head's own units, which `value_scale.py` converts from and to the env's.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dqn.errors import ConfigError
from dqn.networks.layers import Hidden, Use, build_dense
from dqn.networks.losses import gaussian_histogram, project, quantile_huber, squash, unsquash
from dqn.settings import NetworkSettings
from dqn.settings.network import HEAD_RANGE
from dqn.support.plugins import load_plugin

ScalarLoss = Callable[[Tensor, Tensor], Tensor]


class Prediction(NamedTuple):
    q_values: Tensor  # (batch, actions)
    outputs: Tensor  # (batch, actions, n): the value, log-probabilities or quantiles
    fractions: Tensor | None = None  # (batch or 1, n): each quantile's level, tau
    penalty: Tensor | None = None  # (batch,): what the head adds to its loss

    def for_actions(self, actions: Tensor) -> "Prediction":
        """The prediction for each sample's own action, which has no axis of actions."""
        index = actions[:, None]
        outputs = self.outputs.gather(1, index[:, :, None].expand(-1, 1, self.outputs.shape[2]))
        q_values = self.q_values.gather(1, index)
        return Prediction(q_values.squeeze(1), outputs.squeeze(1), self.fractions)


class Backup(NamedTuple):
    """A target is `rewards + discounts * return`, with the next action drawn from `policy`."""

    policy: Tensor  # (batch, actions)
    rewards: Tensor  # (batch,)
    discounts: Tensor  # (batch,)

    def apply(self, next_values: Tensor) -> Tensor:
        """Turns the next state's (batch, actions, n) values into (batch, n) targets."""
        return self.shift(self.mix(next_values))

    def mix(self, by_action: Tensor) -> Tensor:
        """Averages (batch, actions, n) over the policy's actions, which gives (batch, n)."""
        return (self.policy[:, :, None] * by_action).sum(1)

    def shift(self, values: Tensor) -> Tensor:
        """Gives r + d * values as (batch, n), for values of the shape (batch, n) or (n,)."""
        return self.rewards[:, None] + self.discounts[:, None] * values


class Head(nn.Module, ABC):
    """Holds the dense layers, with `outputs` values per action. They may be dueling or noisy."""

    def __init__(
        self, features: int, num_actions: int, settings: NetworkSettings, outputs: int = 1
    ) -> None:
        super().__init__()
        units, separate = settings.hidden_units, settings.dueling and not settings.shared_hidden
        self.num_actions = num_actions
        self.hidden = Hidden(features, settings)
        self.value_hidden = Hidden(features, settings) if separate else None
        self.actions = build_dense(units, num_actions * outputs, settings)
        self.value = build_dense(units, outputs, settings) if settings.dueling else None

    def dense(self, features: Tensor, use: Use) -> Tensor:
        """Maps (..., features) to (..., actions, outputs).

        A dueling head gives V(s) + A(s, a) - mean_b A(s, b) (Wang et al., 2016, eq. 9).
        """
        outputs, value = self.streams(features, use)
        return outputs if value is None else outputs - outputs.mean(dim=-2, keepdim=True) + value

    def streams(self, features: Tensor, use: Use) -> tuple[Tensor, Tensor | None]:
        """The actions' (..., actions, outputs), and a dueling head's value, (..., 1, outputs)."""
        hidden = self.hidden(features, use)
        outputs = self.actions(hidden, use).unflatten(-1, (self.num_actions, -1))
        if self.value is None:
            return outputs, None
        if self.value_hidden is not None:
            hidden = self.value_hidden(features, use)
        return outputs, self.value(hidden, use).unsqueeze(-2)

    @torch.no_grad()
    def rescale(self, factor: float, shift: float) -> None:
        """Changes the last layers so that each value q becomes `factor * q + shift`.

        It keeps the Q-values when their unit changes, as in PopArt (van Hasselt et al., 2016).
        """
        for layer in filter(None, (self.actions, self.value)):
            for parameter in layer.parameters():
                parameter.mul_(factor)
        (self.value or self.actions).bias.add_(shift)

    def allowed(self, prediction: Prediction, legal: Tensor | None) -> Tensor | None:
        """Which of the `legal` actions may be chosen. None stands for all actions."""
        return legal

    def project(self, features: Tensor) -> Tensor:
        """The first dense layer of each stream, side by side, without noise or activation."""
        streams = [stream for stream in (self.hidden, self.value_hidden) if stream is not None]
        return torch.cat([stream.dense(features) for stream in streams], -1)

    @abstractmethod
    def forward(self, features: Tensor, use: Use) -> Prediction: ...

    @abstractmethod
    def loss(
        self, taken: Prediction, following: Prediction, backup: Backup, scalar_loss: ScalarLoss
    ) -> tuple[Tensor, Tensor]:
        """Returns each sample's loss and the error that sets its priority, both as (batch,).

        `taken` is the prediction for the action taken, so it has no axis of actions. `following`
        is the target network's prediction for the next state.
        """


class ScalarHead(Head):
    """DQN (Mnih et al., 2015). The outputs are Q-values, as (batch, actions, 1).

    The loss is `scalar_loss` of the TD error, r + d * sum_b pi(b) * Q(s', b) - Q(s, a).

    Regularised dueling (Daley et al., 2025) has Q = V + A, with no mean subtracted. The penalty
    `dueling_penalty` * (V(s) ** 2 + sum_b A(s, b) ** 2) / 2 then decides how the two share it.
    """

    def __init__(
        self, features: int, num_actions: int, settings: NetworkSettings, outputs: int = 1
    ) -> None:
        super().__init__(features, num_actions, settings, outputs)
        self.dueling_penalty = settings.dueling_penalty * settings.dueling

    def forward(self, features: Tensor, use: Use) -> Prediction:
        if not self.dueling_penalty:
            values = self.dense(features, use)
            return Prediction(values.squeeze(-1), values)
        advantages, value = self.streams(features, use)
        assert value is not None
        squares = torch.cat([value, advantages], 1).square().sum((1, 2))
        values = value + advantages
        return Prediction(values.squeeze(-1), values, penalty=self.dueling_penalty * squares / 2)

    def loss(
        self, taken: Prediction, following: Prediction, backup: Backup, scalar_loss: ScalarLoss
    ) -> tuple[Tensor, Tensor]:
        targets = backup.apply(following.outputs).squeeze(1)
        return scalar_loss(taken.q_values, targets), targets - taken.q_values


class RescaledHead(ScalarHead):
    """Pohlen et al., 2018, as in R2D2. The outputs are h(Q), as (batch, actions, 1).

    h(x) = sign(x) * (sqrt(|x| + 1) - 1) + 0.001 * x, and the error is h(y) - h(Q(s, a)).
    """

    def rescale(self, factor: float, shift: float) -> None:
        """No factor keeps every value, as h is not linear. This keeps 0 and the range's middle."""
        before, after = squash(torch.tensor([1, factor]) * HEAD_RANGE / 2).tolist()
        super().rescale(after / before, shift)

    def forward(self, features: Tensor, use: Use) -> Prediction:
        prediction = super().forward(features, use)
        return prediction._replace(q_values=unsquash(prediction.q_values))

    def loss(
        self, taken: Prediction, following: Prediction, backup: Backup, scalar_loss: ScalarLoss
    ) -> tuple[Tensor, Tensor]:
        targets = squash(backup.apply(following.q_values[:, :, None])).squeeze(1)
        outputs = taken.outputs.squeeze(1)
        return scalar_loss(outputs, targets), targets - outputs


class CategoricalHead(Head):
    """C51 (Bellemare et al., 2017). The outputs are log p, as (batch, actions, atoms).

    The target m puts the probability sum_b pi(b) * p_j(s', b) on r + d * z_j, and is projected onto
    the atoms z. The loss is the cross-entropy, -sum_i m_i * log p_i(s, a) (their algorithm 1). The
    error for the priority is KL(m || p), as in Rainbow.
    """

    support: Tensor

    def __init__(self, features: int, num_actions: int, settings: NetworkSettings) -> None:
        super().__init__(features, num_actions, settings, settings.c51.atoms)
        support = torch.linspace(*settings.support, settings.c51.atoms)
        self.register_buffer("support", support, persistent=False)

    @torch.no_grad()
    def rescale(self, factor: float, shift: float) -> None:
        """Each atom takes the logit that lay at its place. One that was outside starts unlikely."""
        atoms, first = len(self.support), self.support[0]
        before = ((self.support - shift) / factor - first) / (self.support[1] - first)
        inside = before.clamp(0, atoms - 1)
        shares = (1 - (inside[:, None] - torch.arange(atoms, device=inside.device)).abs()).relu()
        for layer in filter(None, (self.actions, self.value)):
            for parameter in layer.parameters():
                by_atom = parameter.view(len(parameter) // atoms, atoms, -1)
                by_atom.copy_(shares @ by_atom)
        atoms_outside = (before - inside).abs() * factor
        (self.value or self.actions).bias.view(-1, atoms).sub_((4 * atoms_outside).clamp(max=8))

    def forward(self, features: Tensor, use: Use) -> Prediction:
        log_probabilities = self.dense(features, use).log_softmax(-1)
        return Prediction((log_probabilities.exp() * self.support).sum(-1), log_probabilities)

    def loss(
        self, taken: Prediction, following: Prediction, backup: Backup, scalar_loss: ScalarLoss
    ) -> tuple[Tensor, Tensor]:
        mixture = backup.mix(following.outputs.exp())
        target = project(backup.shift(self.support), mixture, self.support)
        cross_entropy = -(target * taken.outputs).sum(1)
        return cross_entropy, cross_entropy + torch.xlogy(target, target).sum(1)


class HLGaussHead(CategoricalHead):
    """HL-Gauss (Farebrother et al., 2024). The outputs are log p, as (batch, actions, bins).

    The target is the scalar y = r + d * sum_b pi(b) * Q(s', b), spread over the bins as a Gaussian.
    The loss is the cross-entropy with that histogram, and the error is y - Q(s, a).
    """

    edges: Tensor

    def __init__(self, features: int, num_actions: int, settings: NetworkSettings) -> None:
        super().__init__(features, num_actions, settings)
        bins, (low, high) = settings.c51.atoms, settings.support
        self.register_buffer("edges", torch.linspace(low, high, bins + 1), persistent=False)
        self.support = (self.edges[:-1] + self.edges[1:]) / 2
        self._sigma = settings.hl_gauss_sigma * (high - low) / bins

    def loss(
        self, taken: Prediction, following: Prediction, backup: Backup, scalar_loss: ScalarLoss
    ) -> tuple[Tensor, Tensor]:
        targets = backup.apply(following.q_values[:, :, None]).squeeze(1)
        return -(self.histogram(targets) * taken.outputs).sum(1), targets - taken.q_values

    def histogram(self, targets: Tensor) -> Tensor:
        """From (batch,) targets to their (batch, bins) probabilities."""
        return gaussian_histogram(targets, self.edges, self._sigma)


class QuantileHead(Head):
    """QR-DQN (Dabney et al., 2018a). The outputs are quantiles theta, as (batch, actions, n).

    Quantile i has the level (i + 1/2) / n. The loss is `quantile_huber` towards the targets
    y_j = r + d * sum_b pi(b) * theta_j(s', b). The error for the priority is the mean of
    |y_j - theta_i(s, a)| over all pairs.
    """

    def __init__(self, features: int, num_actions: int, settings: NetworkSettings) -> None:
        super().__init__(features, num_actions, settings, settings.quantiles)
        self.kappa = settings.kappa

    def forward(self, features: Tensor, use: Use) -> Prediction:
        quantiles = self.dense(features, use)
        return Prediction(quantiles.mean(-1), quantiles, _midpoints(quantiles.shape[-1], features))

    def loss(
        self, taken: Prediction, following: Prediction, backup: Backup, scalar_loss: ScalarLoss
    ) -> tuple[Tensor, Tensor]:
        assert taken.fractions is not None
        targets = backup.apply(following.outputs)
        distances = (targets[:, None, :] - taken.outputs.detach()[:, :, None]).abs().mean((1, 2))
        return quantile_huber(taken.outputs, taken.fractions, targets, self.kappa), distances


class ImplicitHead(QuantileHead):
    """IQN (Dabney et al., 2018b). The outputs are quantiles, as (batch, actions, samples).

    It has QR-DQN's loss, at levels that are drawn from U(0, 1) for each state. Unlike the paper,
    it chooses actions by evenly spaced levels and not by random ones.
    """

    def __init__(self, features: int, num_actions: int, settings: NetworkSettings) -> None:
        super().__init__(features, num_actions, settings.model_copy(update={"quantiles": 1}))
        self._counts = settings.iqn
        self.embedding = nn.Linear(settings.iqn.cosines, features)

    def forward(self, features: Tensor, use: Use) -> Prediction:
        counts = self._counts
        if use in (Use.LEARN, Use.TARGET):
            count = counts.samples if use is Use.LEARN else counts.target_samples
            shape = (len(features), count)
            fractions = torch.rand(shape, device=features.device, dtype=features.dtype)
        else:
            fractions = _midpoints(counts.acting_samples, features)
        quantiles = self.quantiles(features, fractions, use)
        for_choosing = quantiles
        if use is Use.TARGET:  # choosing the action by the target's samples would bias it upwards
            for_choosing = self.quantiles(
                features, _midpoints(counts.acting_samples, features), use
            )
        return Prediction(for_choosing.mean(-1), quantiles, fractions)

    def quantiles(self, features: Tensor, fractions: Tensor, use: Use) -> Tensor:
        """Maps (batch, features) and (batch or 1, n) levels tau to (batch, actions, n).

        The features are multiplied by relu(sum_i cos(pi * i * tau) * w_i + b) (their eq. 4).
        """
        frequencies = torch.arange(
            self._counts.cosines, device=features.device, dtype=features.dtype
        )
        embedded = self.embedding(torch.cos(math.pi * frequencies * fractions[:, :, None])).relu()
        return self.dense(features[:, None] * embedded, use).squeeze(-1).transpose(1, 2)


class ConstrainedHead(ScalarHead):
    """Discrete BCQ (Fujimoto et al., 2019). The outputs are Q and log G, as (batch, actions, 2).

    G clones the data's actions, through dense layers of its own. The loss is DQN's, plus
    -log G(a | s) + 0.01 * mean(G's logits ** 2). Only actions that `allowed` gives are chosen.
    """

    def __init__(self, features: int, num_actions: int, settings: NetworkSettings) -> None:
        super().__init__(features, num_actions, settings)
        self.cloning_hidden = Hidden(features, settings)
        self.cloning = build_dense(settings.hidden_units, num_actions, settings)
        self.threshold = settings.bcq_threshold

    def forward(self, features: Tensor, use: Use) -> Prediction:
        q_values, _, _, penalty = super().forward(features, use)
        logits = self.cloning(self.cloning_hidden(features, use), use)
        outputs = torch.stack([q_values, logits.log_softmax(1)], 2)
        penalty = 0.01 * logits.square().mean(1) + (0 if penalty is None else penalty)
        return Prediction(q_values, outputs, penalty=penalty)

    def allowed(self, prediction: Prediction, legal: Tensor | None) -> Tensor:
        """The legal actions with G(b | s) / max G(. | s) of at least the threshold."""
        logs = prediction.outputs[:, :, 1]
        logs = logs if legal is None else logs.where(legal, -math.inf)
        likely = (logs - logs.amax(1, keepdim=True)).exp() >= self.threshold
        return likely if legal is None else likely & legal

    def loss(
        self, taken: Prediction, following: Prediction, backup: Backup, scalar_loss: ScalarLoss
    ) -> tuple[Tensor, Tensor]:
        values = following._replace(outputs=following.outputs[:, :, :1])
        losses, errors = super().loss(taken, values, backup, scalar_loss)
        return losses - taken.outputs[:, 1], errors


class CloningHead(Head):
    """Behaviour cloning. The outputs are log p(a | s), and p stands in the place of the Q-values.

    The loss is -log p(a | s), and the error is 1 - p(a | s). Rewards play no part.
    """

    def forward(self, features: Tensor, use: Use) -> Prediction:
        log_probabilities = self.dense(features, use).log_softmax(-2)
        return Prediction(log_probabilities.squeeze(-1).exp(), log_probabilities)

    def loss(
        self, taken: Prediction, following: Prediction, backup: Backup, scalar_loss: ScalarLoss
    ) -> tuple[Tensor, Tensor]:
        return -taken.outputs.squeeze(1), 1 - taken.q_values


def _midpoints(count: int, like: Tensor) -> Tensor:
    return (torch.arange(count, device=like.device, dtype=like.dtype)[None] + 0.5) / count


HEADS: dict[str, Callable[[int, int, NetworkSettings], Head]] = {
    "scalar": ScalarHead,
    "rescaled": RescaledHead,
    "c51": CategoricalHead,
    "hl_gauss": HLGaussHead,
    "qr": QuantileHead,
    "iqn": ImplicitHead,
    "bcq": ConstrainedHead,
    "cloning": CloningHead,
}


def build_head(features: int, num_actions: int, settings: NetworkSettings) -> Head:
    key, arguments = "agent.network.head", ("features", "num_actions", "settings")
    make = HEADS.get(settings.head) or load_plugin(
        key, settings.head, arguments, settings.head_options
    )
    ends = dict(zip(("low", "high"), settings.support, strict=True))  # a user's head may read them
    settings = settings.model_copy(update={"c51": settings.c51.model_copy(update=ends)})
    head = make(features, num_actions, settings)
    if not isinstance(head, Head):
        raise ConfigError(f"{key}={settings.head} must be a subclass of dqn.networks.Head.")
    return head
