"""Encoders turn scaled observations into features of the shape (batch, features)."""

import math

import torch
from torch import Tensor, nn

from dqn.errors import ConfigError
from dqn.networks.hadamax import BLOCKS, HadamaxBlock, same_padding
from dqn.networks.impala import CHANNELS, impala_stages
from dqn.networks.layers import ChannelNorm
from dqn.settings import NetworkSettings
from dqn.settings.fields import is_plugin
from dqn.support.plugins import load_plugin
from dqn.types import EnvSpec

# (channels, kernel, stride) of each convolution
CONVOLUTIONS = {
    "nature": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),
    "small": ((16, 4, 4), (32, 3, 2), (32, 4, 2)),  # at 84 pixels, no edge is left out
    "efficient": ((32, 5, 5), (64, 5, 5)),  # van Hasselt et al., 2019
}


class FlattenChannelsLast(nn.Module):
    """Flattens in (row, column, channel) order, which costs no copy in channels-last memory."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1).flatten(1)


class ConvStack(nn.Sequential):
    """Holds only what the patch kernel can run: padding, square convolutions, pointwise layers."""


def build_encoder(spec: EnvSpec, settings: NetworkSettings) -> tuple[nn.Module, int]:
    """Also returns the number of features. Vectors get the MLP in place of any built-in encoder."""
    if is_plugin(settings.encoder):
        return _plugin(spec, settings)
    if not spec.is_image or settings.encoder == "mlp":
        units = settings.hidden_units
        dense = nn.Linear(math.prod(spec.observation_shape), units)
        norm = [nn.LayerNorm(units)] if settings.layer_norm else []
        return nn.Sequential(nn.Flatten(), dense, *norm, nn.ReLU()), units
    build = {"impala": _impala, "hadamax": _hadamax}.get(settings.encoder, _convolutions)
    return build(spec, settings)


def feature_map_shape(encoder: nn.Module, features: int) -> tuple[int, int, int]:
    """(channels, height, width) before flattening. Other features are channels of one pixel."""
    if not any(isinstance(layer, FlattenChannelsLast) for layer in encoder.children()):
        return features, 1, 1
    channels = [m.out_channels for m in encoder.modules() if isinstance(m, nn.Conv2d)][-1]
    side = math.isqrt(features // channels)
    return channels, side, side


def _convolutions(spec: EnvSpec, settings: NetworkSettings) -> tuple[nn.Module, int]:
    channels, size, _ = spec.observation_shape
    shapes, layers = CONVOLUTIONS[settings.encoder], ConvStack()
    smallest = 1
    for _, kernel, stride in reversed(shapes):
        smallest = (smallest - 1) * stride + kernel
    if size < smallest and settings.padding == "valid":
        raise ConfigError(
            f"preprocessing.size={size} is too small for agent.network.encoder={settings.encoder}. "
            f"Use {smallest} or more."
        )
    for outputs, kernel, stride in shapes:
        if settings.padding == "same":
            padding = same_padding(size, kernel, stride)
            layers.append(nn.ZeroPad2d(padding))
            size += sum(padding[:2])
        layers.append(nn.Conv2d(channels, outputs, kernel, stride))
        if settings.conv_layer_norm:
            layers.append(ChannelNorm(outputs))
        layers.append(nn.ReLU())
        channels, size = outputs, (size - kernel) // stride + 1
    return layers.append(FlattenChannelsLast()), channels * size * size


def _impala(spec: EnvSpec, settings: NetworkSettings) -> tuple[nn.Module, int]:
    channels, size, _ = spec.observation_shape
    layers = nn.Sequential()
    for (widen, *rest), count in zip(
        impala_stages(channels, settings.impala), CHANNELS, strict=True
    ):
        channels, size = settings.impala.width * count, math.ceil(size / 2)
        layers.extend(
            [widen, *([ChannelNorm(channels)] if settings.conv_layer_norm else []), *rest]
        )
    layers.append(nn.ReLU())
    if settings.impala.pool_size:
        size = settings.impala.pool_size
        layers.append(nn.AdaptiveMaxPool2d(size))
    return layers.append(FlattenChannelsLast()), channels * size * size


def _hadamax(spec: EnvSpec, settings: NetworkSettings) -> tuple[nn.Module, int]:
    channels, size, _ = spec.observation_shape
    layers = nn.Sequential()
    for outputs, kernel, pool, stride in BLOCKS:
        layers.append(HadamaxBlock(size, channels, outputs, kernel, pool, stride))
        channels, size = outputs, math.ceil(size / stride)
    return layers.append(FlattenChannelsLast()), channels * size * size


def _plugin(spec: EnvSpec, settings: NetworkSettings) -> tuple[nn.Module, int]:
    key, shape = "agent.network.encoder", spec.observation_shape
    make = load_plugin(key, settings.encoder, ("observation_shape",), settings.encoder_options)
    encoder = make(shape).eval()
    with torch.no_grad():
        features = encoder(torch.zeros(2, *shape))
    if features.ndim != 2:
        raise ConfigError(
            f"{key}={settings.encoder} returns the shape {tuple(features.shape)} for a batch of 2. "
            "Flatten it to (batch, features)."
        )
    return encoder, features.shape[1]
