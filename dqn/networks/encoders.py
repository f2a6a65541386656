"""Encoders turn scaled observations into features of the shape (batch, features)."""

import math

import torch
from torch import Tensor, nn

from dqn.errors import ConfigError
from dqn.networks.impala import CHANNELS, impala_stages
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


class ChannelNorm(nn.LayerNorm):
    """LayerNorm over the channels at each position, as Flax applies it to a feature map."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.movedim(1, -1)).movedim(-1, 1)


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
        return nn.Sequential(nn.Flatten(), dense, *norm, nn.ReLU(inplace=True)), units
    return (_impala if settings.encoder == "impala" else _convolutions)(spec, settings)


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
        if settings.padding == "same":  # as TensorFlow and Flax pad: an odd pixel goes at the end
            missing = (math.ceil(size / stride) - 1) * stride + kernel - size
            layers.append(nn.ZeroPad2d((missing // 2, missing - missing // 2) * 2))
            size += missing
        layers.append(nn.Conv2d(channels, outputs, kernel, stride))
        if settings.conv_layer_norm:
            layers.append(ChannelNorm(outputs))
        layers.append(nn.ReLU(inplace=not settings.conv_layer_norm))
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
