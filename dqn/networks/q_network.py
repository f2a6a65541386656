"""Observations in, one Q-value for each action out."""

import torch
from torch import Tensor, nn

from dqn.networks.encoders import build_encoder
from dqn.networks.inputs import InputScaler
from dqn.networks.patches import encode_patches, fits_patches
from dqn.settings import NetworkSettings
from dqn.types import Array, EnvSpec, State

ACTION_ROWS = "head.actions."
"""Parameters with this prefix have one row for each action."""


class ScalarHead(nn.Module):
    def __init__(self, features: int, num_actions: int, dueling: bool) -> None:
        super().__init__()
        self.actions = nn.Linear(features, num_actions)
        self.value = nn.Linear(features, 1) if dueling else None

    def forward(self, features: Tensor) -> Tensor:
        q_values: Tensor = self.actions(features)
        if self.value is not None:
            q_values = q_values - q_values.mean(dim=1, keepdim=True) + self.value(features)
        return q_values


class QNetwork(nn.Module):
    def __init__(self, spec: EnvSpec, settings: NetworkSettings) -> None:
        super().__init__()
        self.scaler = InputScaler(spec, settings.normalize_input, settings.still_gain)
        self.encoder = build_encoder(spec, settings)
        self.head = ScalarHead(settings.hidden_units, spec.num_actions, settings.dueling)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, observations: Tensor, bfloat16: bool = False) -> Tensor:
        """`bfloat16` is for the encoder alone: Q-values differ by less than it can tell apart."""
        if bfloat16:
            with torch.autocast(observations.device.type, torch.bfloat16):
                features = self.encoder(self.scaler(observations)).float()
        elif fits_patches(observations, self.encoder):
            features = encode_patches(observations, self.scaler, self.encoder)
        else:
            features = self.encoder(self.scaler(observations))
        q_values: Tensor = self.head(features)
        return q_values

    @torch.no_grad()
    def greedy_actions(self, observations: Array) -> Array:
        q_values: Tensor = self(torch.from_numpy(observations).to(self.scaler.scale.device))
        return q_values.argmax(dim=1).cpu().numpy()

    def weights(self) -> State:
        """Parameters and normaliser as NumPy arrays, which on a CPU share the network's memory."""
        return {name: tensor.cpu().numpy() for name, tensor in self.state_dict().items()}

    def load_weights(self, weights: State) -> None:
        self.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})


def build_network(spec: EnvSpec, settings: NetworkSettings, seed: int = 0) -> QNetwork:
    """A network on the CPU whose first weights follow from `seed` alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return QNetwork(spec, settings)
