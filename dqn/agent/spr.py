"""Self-predictive representations (Schwarzer et al., 2021), as a loss term."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from dqn.agent.loss_terms import LossInputs, LossTerm
from dqn.errors import ConfigError
from dqn.networks import QNetwork, min_max_normalize


class TransitionModel(nn.Sequential):
    """Predicts the next feature map from this one and a plane for each action."""

    def __init__(self, channels: int, num_actions: int, kernel: int, batch_norm: bool) -> None:
        super().__init__(
            nn.Conv2d(channels + num_actions, channels, kernel, padding=kernel // 2),
            nn.ReLU(),
            # The model runs in updates alone, so it needs no running statistics.
            nn.BatchNorm2d(channels, track_running_stats=False) if batch_norm else nn.Identity(),
            nn.Conv2d(channels, channels, kernel, padding=kernel // 2),
            nn.ReLU(),
        )


class SelfPredictiveLoss(LossTerm):
    """Rolls the features z_0 forward by the actions taken, and compares with what was seen.

        z_k = normalize(transition(z_{k-1}, a_{t+k-1}))
        p_k = predictor(projection(z_k))
        y_k = projection'(encoder'(s_{t+k}))            ' marks the target network
        loss = (1 / K) * sum_k m_k * (2 - 2 * cos(p_k, y_k))

    The projection is the Q head's first dense layer. m_k is 0 from the first terminal step on.
    """

    encoder_parts = ("transition",)

    def __init__(
        self, network: QNetwork, num_actions: int, jumps: int = 5, batch_norm: bool = True
    ) -> None:
        super().__init__()
        if not (isinstance(jumps, int) and jumps >= 1):
            raise ConfigError(f"SPR's option jumps={jumps} should be a whole number from 1.")
        self.sequence_steps = jumps
        self._num_actions = num_actions
        self._shape = channels, height, _ = network.feature_shape
        self.transition = TransitionModel(channels, num_actions, 3 if height > 1 else 1, batch_norm)
        units = network.head.project(network.scaler.scale.new_zeros(1, math.prod(self._shape)))
        self.predictor = nn.Linear(units.shape[1], units.shape[1])

    def forward(self, inputs: LossInputs) -> Tensor:
        sequences, target = inputs.sequences, inputs.target or inputs.online
        assert sequences is not None
        with torch.no_grad():
            seen = target.features(inputs.augment(sequences.states.flatten(0, 1)))
            targets = target.head.project(seen)
        imagined = self._imagine(inputs.features, sequences.actions)
        predictions = self.predictor(inputs.online.head.project(imagined.flatten(0, 1)))
        difference = functional.normalize(predictions) - functional.normalize(targets)
        distances = difference.square().sum(1).view(sequences.mask.shape)
        return (distances * (sequences.mask & ~sequences.terminated)).mean(1)

    def _imagine(self, features: Tensor, actions: Tensor) -> Tensor:
        """From (batch, features) and (batch, K) to (batch, K, features)."""
        channels, height, width = self._shape
        maps, imagined = features.view(-1, height, width, channels), []
        choices = torch.arange(self._num_actions, device=actions.device)
        for action in actions.unbind(1):
            planes = (action[:, None, None, None] == choices).expand(-1, height, width, -1)
            joined = torch.cat([maps, planes.to(maps.dtype)], -1)
            maps = min_max_normalize(self.transition(joined.movedim(-1, 1))).movedim(1, -1)
            imagined.append(maps.flatten(1))
        return torch.stack(imagined, 1)
