"""From a scaled observation to `hidden_units` features."""

import math

from torch import Tensor, nn

from dqn.errors import ConfigError
from dqn.settings import NetworkSettings
from dqn.types import EnvSpec

# (channels, kernel, stride) of each unpadded convolution
CONVOLUTIONS = {
    "nature": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),
    "small": ((16, 4, 4), (32, 3, 2), (32, 4, 2)),  # at 84 pixels, no edge is left out
}


class FlattenChannelsLast(nn.Module):
    """Flattens in (row, column, channel) order, which costs no copy in channels-last memory."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1).flatten(1)


def build_encoder(spec: EnvSpec, settings: NetworkSettings) -> nn.Sequential:
    """Vectors get the MLP, whichever encoder the settings name."""
    units = settings.hidden_units
    if spec.is_image and settings.encoder != "mlp":
        layers, features = _convolutions(spec, settings.encoder)
    else:
        first = _dense(math.prod(spec.observation_shape), units, settings.layer_norm)
        layers, features = [nn.Flatten(), *first], units
    return nn.Sequential(*layers, *_dense(features, units, settings.layer_norm))


def _convolutions(spec: EnvSpec, name: str) -> tuple[list[nn.Module], int]:
    channels, size, _ = spec.observation_shape
    layers: list[nn.Module] = []
    smallest = 1
    for _, kernel, stride in reversed(CONVOLUTIONS[name]):
        smallest = (smallest - 1) * stride + kernel
    if size < smallest:
        raise ConfigError(
            f"preprocessing.size={size} is too small for agent.network.encoder={name}. "
            f"Use {smallest} or more."
        )
    for outputs, kernel, stride in CONVOLUTIONS[name]:
        layers += [nn.Conv2d(channels, outputs, kernel, stride), nn.ReLU(inplace=True)]
        channels, size = outputs, (size - kernel) // stride + 1
    return [*layers, FlattenChannelsLast()], channels * size * size


def _dense(inputs: int, outputs: int, layer_norm: bool) -> list[nn.Module]:
    norm = [nn.LayerNorm(outputs)] if layer_norm else []
    return [nn.Linear(inputs, outputs), *norm, nn.ReLU(inplace=True)]
