"""Decides from a network's own layers whether the fused passes can run it."""

from typing import NamedTuple

import torch
from torch import nn

from dqn.networks.encoders import ConvStack, FlattenChannelsLast
from dqn.networks.fused.buffers import in_memory_order
from dqn.networks.heads import CategoricalHead, HLGaussHead, QuantileHead, ScalarHead
from dqn.networks.inputs import InputScaler
from dqn.networks.layers import ChannelNorm, Dense, Hidden, NoisyDense
from dqn.networks.q_network import QNetwork
from dqn.support.torch_private import has_gradient_hooks, has_hooks

HEADS = (ScalarHead, CategoricalHead, HLGaussHead, QuantileHead)
SMALLEST_CELL = 4  # pixels are hashed in words of four


class Convolution(NamedTuple):
    """One block of a `ConvStack`. A ReLU ends it."""

    padding: tuple[int, ...]  # left, right, top, bottom
    layer: nn.Conv2d
    norm: nn.Module | None


def convolutions(encoder: nn.Module) -> list[Convolution]:
    """Returns the encoder's blocks, or none if it holds anything else."""
    layers, blocks = list(encoder.children()), []
    if type(encoder) is not ConvStack or type(layers.pop()) is not FlattenChannelsLast:
        return []

    def take(kind: type[nn.Module]) -> nn.Module | None:
        return layers.pop(0) if layers and type(layers[0]) is kind else None

    while layers:
        pad, layer, norm, relu = map(take, (nn.ZeroPad2d, nn.Conv2d, ChannelNorm, nn.ReLU))
        if not (isinstance(layer, nn.Conv2d) and relu and _is_simple(layer) and _is_affine(norm)):
            return []
        padding = pad.padding if isinstance(pad, nn.ZeroPad2d) else (0, 0, 0, 0)
        blocks.append(Convolution(padding, layer, norm))
    return blocks


def encoder_obstacle(network: QNetwork) -> str | None:
    """Says why only plain PyTorch can run this network's encoder, as words that follow "as"."""
    blocks = convolutions(network.encoder)
    if not blocks or not _starts_with_cells(network, blocks[0]):
        return "the encoder has no fused form"
    if any(blocks[0].padding) and network.scaler.normalize:  # a pixel of 0 would be no input of 0
        return "normalised inputs are padded"
    return _tampering("the encoder", network.encoder) or _tampering("the encoder", network.scaler)


def obstacle(network: QNetwork) -> str | None:
    """The same for the whole network."""
    if reason := encoder_obstacle(network):
        return reason
    if network.settings.normalize_features:
        return "the features are normalised"
    if type(network) is not QNetwork or not _head_fits(network):
        return "the head has no fused form"
    return _tampering("the head", network)


def _tampering(name: str, part: nn.Module) -> str | None:
    """Kernels call no layer, and read the tensors' memory as it lies."""
    modules, tensors = list(part.modules()), [*part.parameters(), *part.buffers()]
    if not all(tensor.is_cpu for tensor in tensors):
        return "the device is not a CPU"
    if any(map(has_hooks, modules)) or any(map(has_gradient_hooks, tensors)):
        return f"{name} has hooks"
    if any(hasattr(type(module), own) for module in modules for own in _callables(module)):
        return f"a method of {name} was replaced"
    floats = [in_memory_order(tensor) for tensor in tensors if tensor.is_floating_point()]
    if not all(tensor.dtype == torch.float32 and tensor.is_contiguous() for tensor in floats):
        return f"the weights of {name} have another type or layout"
    return None


def _callables(module: nn.Module) -> list[str]:
    return [name for name, value in vars(module).items() if callable(value)]


def _is_simple(layer: nn.Conv2d) -> bool:
    square = len({*layer.kernel_size}) == len({*layer.stride}) == 1
    usual = (layer.padding, layer.dilation, layer.groups) == ((0, 0), (1, 1), 1)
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
