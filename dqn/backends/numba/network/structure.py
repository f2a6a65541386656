"""Decides from a network's own layers whether the fused passes can run it."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import nn

from dqn.backends.numba.network.buffers import in_memory_order, is_transposed
from dqn.networks.branches import Branches
from dqn.networks.encoders import ConvStack, FlattenChannelsLast
from dqn.networks.heads import CategoricalHead, HLGaussHead, QuantileHead, ScalarHead
from dqn.networks.inputs import InputScaler
from dqn.networks.layers import ChannelNorm, Dense, FlattenWithLargest, Hidden, NoisyDense
from dqn.networks.q_network import QNetwork
from dqn.settings.fields import is_plugin
from dqn.support.torch_private import has_gradient_hooks, has_hooks, has_replaced_methods

HEADS = (ScalarHead, CategoricalHead, HLGaussHead, QuantileHead)
SMALLEST_CELL = 4  # pixels are hashed in words of four


class Convolution(NamedTuple):
    """One block of a `ConvStack` or of the grid encoder. A ReLU ends it."""

    padding: tuple[int, ...]  # left, right, top, bottom
    layer: nn.Conv2d
    norm: nn.Module | None


def convolutions(encoder: nn.Module) -> list[Convolution]:
    """Returns the encoder's blocks, or none if it holds anything else."""
    layers, blocks = list(encoder.children()), []
    is_stack = type(encoder) in (ConvStack, nn.Sequential) and layers
    if is_stack and pooling(encoder):
        del layers[-2:]
    elif not is_stack or type(layers.pop()) is not FlattenChannelsLast:
        return []

    def take(kind: type[nn.Module]) -> nn.Module | None:
        return layers.pop(0) if layers and type(layers[0]) is kind else None

    while layers:
        pad, layer, norm, relu = map(take, (nn.ZeroPad2d, nn.Conv2d, ChannelNorm, nn.ReLU))
        if not (isinstance(layer, nn.Conv2d) and relu and _is_simple(layer) and _is_affine(norm)):
            return []
        added = pad.padding if isinstance(pad, nn.ZeroPad2d) else (0, 0, 0, 0)
        padding = tuple(side + int(layer.padding[0]) for side in added)
        blocks.append(Convolution(padding, layer, norm))
    return blocks


def pooling(encoder: nn.Module) -> tuple[int, int] | None:
    """The side and the stride of the pool, if the encoder ends as `pooled` does."""
    match list(encoder.children())[-2:]:
        case [
            nn.MaxPool2d(
                kernel_size=int(side), stride=int(stride), padding=0, dilation=1, ceil_mode=False
            ) as pool,
            last,
        ] if (type(pool), type(last)) == (nn.MaxPool2d, FlattenWithLargest):
            return side, stride
    return None


def dense_block(encoder: nn.Module) -> tuple[nn.Linear, nn.Module | None] | None:
    """Returns the layer and the norm of an `mlp` encoder, or None if this is anything else."""
    layers = list(encoder.children())
    kinds = [type(layer) for layer in (encoder, *layers)]
    norm = layers[2] if kinds[3:4] == [nn.LayerNorm] else None
    wanted = [nn.Sequential, nn.Flatten, nn.Linear, *[nn.LayerNorm] * bool(norm), nn.ReLU]
    if kinds != wanted or not isinstance(dense := layers[1], nn.Linear):
        return None
    return (dense, norm) if dense.bias is not None and _is_affine(norm) else None


def branches(encoder: nn.Module) -> list[nn.Module]:
    """The encoder of each part of the observations."""
    return list(encoder) if type(encoder) is Branches else [encoder]


def encoder_reason(network: QNetwork) -> str | None:
    """Says why only plain PyTorch can run this network's encoder, as words that follow "as"."""
    if type(network.encoder) is ConvStack:
        blocks = convolutions(network.encoder)
        if not blocks or not _starts_with_cells(network, blocks[0]):
            return "the encoder has no fused form"
        if any(blocks[0].padding) and network.scaler.normalize:  # a pixel of 0 is no input of 0
            return "normalised inputs are padded"
    elif (
        network.spec.has_picture
        or is_plugin(network.settings.encoder)
        or not all(
            dense_block(branch) or convolutions(branch) for branch in branches(network.encoder)
        )
    ):
        return "the encoder has no fused form"
    return _unsupported_change("the encoder", network.encoder) or _unsupported_change(
        "the encoder", network.scaler
    )


def unsupported_reason(network: QNetwork) -> str | None:
    """The same for the whole network."""
    if reason := encoder_reason(network):
        return reason
    if network.settings.normalize_features:
        return "the features are normalised"
    if type(network) is not QNetwork or not _head_fits(network):
        return "the head has no fused form"
    return _unsupported_change("the head", network, map_weights(network))


def map_weights(network: QNetwork) -> list[torch.Tensor]:
    """Those that a `MapLayer` takes if they all lie transposed."""
    head = network.head
    layers = [stream.dense for stream in (head.hidden, head.value_hidden) if stream is not None]
    fits = convolutions(network.encoder) and all(type(layer) is Dense for layer in layers)
    return [layer.weight for layer in layers if fits and not pooling(network.encoder)]


def _unsupported_change(
    name: str, part: nn.Module, may_turn: Sequence[torch.Tensor] = ()
) -> str | None:
    """Kernels call no layer, and read the tensors' memory as it lies."""
    modules, tensors = list(part.modules()), [*part.parameters(), *part.buffers()]
    if not all(tensor.is_cpu for tensor in tensors):
        return "the device is not a CPU"
    if any(map(has_hooks, modules)) or any(map(has_gradient_hooks, tensors)):
        return f"{name} has hooks"
    if any(map(has_replaced_methods, modules)):
        return f"a method of {name} was replaced"
    floats = [in_memory_order(tensor) for tensor in tensors if tensor.is_floating_point()]
    fits = all(tensor.dtype == torch.float32 and tensor.is_contiguous() for tensor in floats)
    if not fits or {*filter(is_transposed, tensors)} not in (set(), {*may_turn}):
        return f"the weights of {name} have another type or layout"
    return None


def _is_simple(layer: nn.Conv2d) -> bool:
    square = len({*layer.kernel_size}) == len({*layer.stride}) == 1
    usual = (layer.padding_mode, layer.dilation, layer.groups) == ("zeros", (1, 1), 1)
    usual = usual and layer.padding in ((0, 0), (1, 1))
    return square and usual and layer.bias is not None


def _is_affine(norm: nn.Module | None) -> bool:
    return not isinstance(norm, nn.LayerNorm) or norm.bias is not None


def _starts_with_cells(network: QNetwork, first: Convolution) -> bool:
    side, stride, scaler = first.layer.kernel_size[0], first.layer.stride[0], network.scaler
    pixels = network.spec.is_image and network.spec.dtype == "uint8"
    pixels = pixels and type(scaler) is InputScaler and not scaler.scale.ndim
    return pixels and stride >= SMALLEST_CELL and not side % stride


def _head_fits(network: QNetwork) -> bool:
    head = network.head
    if type(head) not in HEADS:
        return False
    streams = [stream for stream in (head.hidden, head.value_hidden) if stream is not None]
    if not all(
        type(stream) is Hidden
        and type(stream.activation) is nn.ReLU
        and type(stream.norm) in (nn.Identity, nn.LayerNorm)
        and _is_affine(stream.norm)
        for stream in streams
    ):
        return False
    layers = [head.actions, head.value, *(stream.dense for stream in streams)]
    return all(
        layer is None or (type(layer) in (Dense, NoisyDense) and layer.bias is not None)
        for layer in layers
    )
