"""Encoders turn scaled observations into features of the shape (batch, features)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dqn.errors import ConfigError
from dqn.networks.branches import Branches
from dqn.networks.hadamax import BLOCKS, HadamaxBlock, same_padding
from dqn.networks.impala import CHANNELS, impala_stages
from dqn.networks.layers import ChannelNorm, FlattenWithLargest
from dqn.settings import NetworkSettings
from dqn.settings.fields import is_plugin
from dqn.support.plugins import load_plugin
from dqn.types import EnvSpec, Part

# (channels, kernel, stride) of each convolution
CONVOLUTIONS = {
    "nature": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),
    "small": ((16, 4, 4), (32, 3, 2), (32, 4, 2)),  # at 84 pixels, no edge is left out
    "medium": ((16, 4, 4), (32, 3, 2), (32, 3, 1)),  # an 8 x 8 map, where small has 4 x 4
    "pooled": ((32, 4, 4), (32, 3, 2), (48, 3, 1)),  # the last is padded, and then pooled
    "efficient": ((32, 5, 5), (64, 5, 5)),  # van Hasselt et al., 2019
}
POOL_SIDE, POOL_STRIDE = 4, 2
LARGEST_GRID_MAP = 16  # the grid encoder halves a feature map until no side is longer
Shape = tuple[int, ...]
Built = tuple[nn.Module, Shape]
"""An encoder, and its last feature map as (channels, height, width)."""


class FlattenChannelsLast(nn.Module):
    """Flattens in (row, column, channel) order, which costs no copy in channels-last memory."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1).flatten(1)


class ConvStack(nn.Sequential):
    """Square convolutions over a square image, with their padding and pointwise layers."""


def encoder_name(part: Part, settings: NetworkSettings) -> str:
    """The encoder that `part` gets. The convolutions for Atari's frames serve only images."""
    if is_plugin(settings.encoder) or settings.encoder == "mlp":
        return settings.encoder
    # A screen's size is the user's to set, but any other image is as large as the env made it.
    is_small = part.kind == "image" and min(part.shape[1:]) < smallest_side(settings)
    if part.is_picture and not is_small:
        return settings.encoder
    return "grid" if len(part.shape) == 3 else "mlp"


def smallest_side(settings: NetworkSettings) -> int:
    """The fewest pixels that the chosen encoder takes."""
    smallest = POOL_SIDE if settings.encoder == "pooled" else 1
    for _, kernel, stride in reversed(CONVOLUTIONS.get(settings.encoder, ())):
        smallest = (smallest - 1) * stride + (1 if _is_padded(settings, stride) else kernel)
    return smallest


def _is_padded(settings: NetworkSettings, stride: int) -> bool:
    return settings.padding == "same" or (settings.encoder == "pooled" and stride == 1)


def build_mapped_encoder(
    spec: EnvSpec, shapes: Sequence[Shape], settings: NetworkSettings
) -> Built:
    """`shapes` are those of the scaled parts. Flat features count as channels of one pixel."""
    if is_plugin(settings.encoder):
        return _plugin(shapes[0] if len(shapes) == 1 else (sum(map(math.prod, shapes)),), settings)
    built = []
    for part, shape in zip(spec.seen_parts, shapes, strict=True):
        name = encoder_name(part, settings)
        if name in CONVOLUTIONS:
            layers = ConvStack() if spec.is_image and shape[1] == shape[2] else nn.Sequential()
            built.append(_convolutions(shape, settings, layers))
        elif name == "grid":
            built.append(_grid(shape, settings, embeds=part.kind == "symbols"))
        else:
            build = {"mlp": _mlp, "impala": _impala, "hadamax": _hadamax}[name]
            built.append(build(shape, settings))
    if len(built) == 1:
        return built[0]
    encoders, maps = zip(*built, strict=True)
    return Branches(encoders, shapes), (sum(map(math.prod, maps)), 1, 1)


def _mlp(shape: Shape, settings: NetworkSettings) -> Built:
    units = settings.hidden_units
    dense = nn.Linear(math.prod(shape), units)
    norm = [nn.LayerNorm(units)] if settings.layer_norm else []
    return nn.Sequential(nn.Flatten(), dense, *norm, nn.ReLU()), (units, 1, 1)


def _activated(convolution: nn.Conv2d, settings: NetworkSettings) -> list[nn.Module]:
    norm = [ChannelNorm(convolution.out_channels)] if settings.conv_layer_norm else []
    return [convolution, *norm, nn.ReLU()]


def _strided(size: Shape, stride: int) -> Shape:
    return tuple(math.ceil(side / stride) for side in size)


def _convolutions(shape: Shape, settings: NetworkSettings, layers: nn.Sequential) -> Built:
    channels, size, shapes = shape[0], shape[1:], CONVOLUTIONS[settings.encoder]
    if min(size) < (smallest := smallest_side(settings)):
        raise ConfigError(
            f"preprocessing.size={size[0]} is too small for agent.network.encoder="
            f"{settings.encoder}. Use {smallest} or more."
        )
    for outputs, kernel, stride in shapes:
        if _is_padded(settings, stride):
            layers.append(nn.ZeroPad2d(same_padding(size, kernel, stride)))
        else:
            size = tuple(side - kernel + 1 for side in size)
        layers.extend(_activated(nn.Conv2d(channels, outputs, kernel, stride), settings))
        channels, size = outputs, _strided(size, stride)
    if settings.encoder == "pooled":  # so what is learned of an object in one place serves in all
        regions = math.prod(_strided(tuple(side - POOL_SIDE + 1 for side in size), POOL_STRIDE))
        layers.extend([nn.MaxPool2d(POOL_SIDE, POOL_STRIDE), FlattenWithLargest()])
        return layers, (channels, regions + 1, 1)
    return layers.append(FlattenChannelsLast()), (channels, *size)


def _grid(shape: Shape, settings: NetworkSettings, embeds: bool) -> Built:
    """3 x 3 convolutions with a stride of 1. One of 1 x 1 first embeds a cell's symbols."""
    channels, size, layers = shape[0], shape[1:], nn.Sequential()
    if embeds:
        layers.extend(_activated(nn.Conv2d(channels, settings.grid_channels[0], 1), settings))
        channels = settings.grid_channels[0]
    widths = list(settings.grid_channels)
    while widths or max(size) > LARGEST_GRID_MAP:
        outputs, stride = (widths.pop(0), 1) if widths else (channels, 2)
        if not settings.grid_padding and min(size := tuple(side - 2 for side in size)) < 1:
            raise ConfigError(
                f"A grid of {shape[1]} x {shape[2]} is too small for these convolutions without "
                "padding. Set agent.network.grid_padding=true, or shorten grid_channels."
            )
        convolution = nn.Conv2d(channels, outputs, 3, stride, int(settings.grid_padding))
        layers.extend(_activated(convolution, settings))
        channels, size = outputs, _strided(size, stride)
    return layers.append(FlattenChannelsLast()), (channels, *size)


def _impala(shape: Shape, settings: NetworkSettings) -> Built:
    channels, size, layers = shape[0], shape[1:], nn.Sequential()
    for (widen, *rest), count in zip(
        impala_stages(channels, settings.impala), CHANNELS, strict=True
    ):
        channels, size = settings.impala.width * count, _strided(size, 2)
        layers.extend(
            [widen, *([ChannelNorm(channels)] if settings.conv_layer_norm else []), *rest]
        )
    layers.append(nn.ReLU())
    if pooled := settings.impala.pool_size:
        size = (pooled, pooled)
        layers.append(nn.AdaptiveMaxPool2d(pooled))
    return layers.append(FlattenChannelsLast()), (channels, *size)


def _hadamax(shape: Shape, settings: NetworkSettings) -> Built:
    channels, size, layers = shape[0], shape[1:], nn.Sequential()
    for outputs, kernel, pool, stride in BLOCKS:
        layers.append(HadamaxBlock(size, channels, outputs, kernel, pool, stride))
        channels, size = outputs, _strided(size, stride)
    return layers.append(FlattenChannelsLast()), (channels, *size)


def _plugin(shape: Shape, settings: NetworkSettings) -> Built:
    key = "agent.network.encoder"
    make = load_plugin(key, settings.encoder, ("observation_shape",), settings.encoder_options)
    encoder = make(shape).eval()
    with torch.no_grad():
        features = encoder(torch.zeros(2, *shape))
    if features.ndim != 2:
        raise ConfigError(
            f"{key}={settings.encoder} returns the shape {tuple(features.shape)} for a batch of 2. "
            "Flatten it to (batch, features)."
        )
    return encoder, (features.shape[1], 1, 1)
