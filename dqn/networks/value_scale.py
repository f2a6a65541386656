"""Converts between the env's units of reward and the head's own."""

import torch
from torch import Tensor, nn

from dqn.networks.heads import Backup, Prediction
from dqn.settings.network import HEAD_RANGE


class ValueScale(nn.Module):
    """Q = offset + scale * q, where q is the head's value, and Q is in the env's units.

    So a head, its loss and the priorities never see whether an env pays in cents or in millions.
    `dqn/agent/calibration.py` fits it. While it is off, it changes nothing.
    """

    scale: Tensor
    offset: Tensor
    fitted: Tensor

    def __init__(self, is_on: bool) -> None:
        super().__init__()
        self.is_on = is_on
        self.register_buffer("scale", torch.tensor(1.0), persistent=is_on)
        self.register_buffer("offset", torch.tensor(0.0), persistent=is_on)
        self.register_buffer("fitted", torch.tensor(False), persistent=is_on)

    @property
    def bounds(self) -> tuple[float, float]:
        """What the ends of the head's range stand for."""
        offset, reach = float(self.offset), HEAD_RANGE * float(self.scale)
        return offset - reach, offset + reach

    def set_bounds(self, low: float, high: float) -> None:
        self.scale.fill_((high - low) / (2 * HEAD_RANGE))
        self.offset.fill_((high + low) / 2)
        self.fitted.fill_(True)

    def to_env(self, prediction: Prediction) -> Prediction:
        """Converts the Q-values. The `outputs` stay the head's own."""
        if not self.is_on:
            return prediction
        return prediction._replace(q_values=self.offset + self.scale * prediction.q_values)

    def to_head(self, following: Prediction, backup: Backup) -> tuple[Prediction, Backup]:
        """Gives the q' and r for which r + d * q' is the head's value of the env's target."""
        if not self.is_on:
            return following, backup
        rewards = (backup.rewards - (1 - backup.discounts) * self.offset) / self.scale
        q_values = (following.q_values - self.offset) / self.scale
        return following._replace(q_values=q_values), backup._replace(rewards=rewards)
