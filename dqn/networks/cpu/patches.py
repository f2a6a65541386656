"""A quicker route through the convolutions, for CPUs: each distinct patch is computed once.

Most of a batch of game screens is repeated: background, walls, digits. So a feature map is kept as
its distinct rows of channels, and an index that says which row stands at each place. A convolution
finds the distinct windows of that index and multiplies only those. Autograd adds up the gradients
of the repeats, and the parameters keep their plain shapes.

Two windows count as equal if their 64-bit hashes are equal.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dqn.networks.encoders import ConvStack
from dqn.networks.inputs import InputScaler
from dqn.support.devices import allows_shortcuts
from dqn.support.torch_private import has_hooks
from dqn.types import Array

BLOCK = 4  # the pixels of a 32-bit word, and the stride of the first convolution


class FeatureMap(NamedTuple):
    rows: Tensor  # (distinct, channels)
    places: Array  # (batch, height, width)


def fits_patches(observations: Tensor, encoder: nn.Module, scaler: InputScaler) -> bool:
    if not (allows_shortcuts() and isinstance(encoder, ConvStack)):
        return False
    first, second, *_ = encoder.children()
    padding = 0
    if isinstance(first, nn.ZeroPad2d):
        padding, first = sum(first.padding[:2]), second
    sizes = [size + padding for size in observations.shape[2:]]
    return (
        isinstance(first, nn.Conv2d)
        and first.stride == (BLOCK, BLOCK)
        and observations.dtype == torch.uint8
        and observations.is_cpu
        and observations.is_contiguous()
        and not (padding and scaler.normalize)  # a pixel of 0 would not be an input of 0
        and not any(size % BLOCK for size in (*first.kernel_size, *sizes))
        and not (has_hooks(encoder) or has_hooks(scaler))  # this route calls no layer
    )


def encode_patches(observations: Tensor, scaler: InputScaler, encoder: nn.Module) -> Tensor:
    """Equals `encoder(scaler(observations))`. Call it only if `fits_patches` is true."""
    first, *layers, _ = encoder.children()
    if isinstance(first, nn.ZeroPad2d):
        observations, first = first(observations), layers.pop(0)
    assert isinstance(first, nn.Conv2d)
    # A convolution with stride 4 over pixels is one with stride 1 over 4x4 blocks.
    weight = functional.pixel_unshuffle(first.weight, BLOCK)
    maps = _convolve(_pixel_blocks(observations.numpy(), scaler), weight, first.bias, 1)
    for layer in layers:
        if isinstance(layer, nn.Conv2d):
            maps = _convolve(maps, layer.weight, layer.bias, layer.stride[0])
        elif isinstance(layer, nn.ZeroPad2d):
            maps = _pad(maps, *layer.padding[:2])
        else:
            maps = FeatureMap(layer(maps.rows), maps.places)
    return _take(*maps)


def _pad(maps: FeatureMap, before: int, after: int) -> FeatureMap:
    rows, (count, height, width) = maps.rows, maps.places.shape
    places = np.full((count, before + height + after, before + width + after), len(rows))
    places[:, before : before + height, before : before + width] = maps.places
    return FeatureMap(functional.pad(rows, (0, 0, 0, 1)), places)


def _pixel_blocks(observations: Array, scaler: InputScaler) -> FeatureMap:
    count, channels, height, width = observations.shape
    words = observations.view(np.uint32)
    down, across = height // BLOCK, width // BLOCK
    # Two sums with long inner loops take half the time of one over both axes.
    keys = np.einsum("ncp,c->np", words.reshape(count, channels, -1), _multipliers(0, channels))
    keys = np.einsum("nrx,r->nx", keys.reshape(-1, BLOCK, across), _multipliers(1, BLOCK))
    keys = keys.reshape(count, down, across)
    if scaler.normalize:  # each place has a mean of its own
        keys += _multipliers(2, down * across).reshape(down, across)
    chosen, index = _distinct(keys)

    samples, places = np.divmod(chosen, down * across)
    inside = _window_offsets((channels, height, across), (channels, BLOCK, 1), (1, BLOCK, 1))[
        places
    ]
    pixels = words.ravel().take(inside + words[0].size * samples[:, None]).view(np.uint8)
    mean = scaler.mean.reshape(-1, BLOCK)
    centre = _take(mean, inside) if scaler.normalize else None
    return FeatureMap(scaler.apply_to(torch.from_numpy(pixels), centre), index)


def _convolve(maps: FeatureMap, weight: Tensor, bias: Tensor | None, stride: int) -> FeatureMap:
    rows, index = maps
    size = weight.shape[-1]
    if size > 1 or stride > 1:
        keys = _slide(_slide(index.view(np.uint64), 1, size, stride), 2, size, stride)
        chosen, new_index = _distinct(keys)
        samples, places = np.divmod(chosen, keys[0].size)
        inside = _window_offsets(index.shape[1:], (size, size), (stride, stride))[places]
        rows = _take(rows, index.ravel().take(inside + index[0].size * samples[:, None]))
        index = new_index
    return FeatureMap(functional.linear(rows, weight.permute(0, 2, 3, 1).flatten(1), bias), index)


def _slide(keys: Array, axis: int, size: int, stride: int) -> Array:
    """Returns the hash of each window along one axis."""
    last = keys.shape[axis] - size
    total: Array = np.zeros((), np.uint64)
    for offset, multiplier in enumerate(_multipliers(2 + axis, size)):
        span = slice(offset, offset + last + 1, stride)
        total = total + keys[(slice(None),) * axis + (span,)] * multiplier
    return total


def _distinct(keys: Array) -> tuple[Array, Array]:
    """Returns flat positions that cover every distinct key, and each key's index among them.

    It makes one pass over a hash table, because sorting takes three times as long. A key whose
    bucket another key took is kept as a duplicate, which costs a little time and changes no value.
    """
    flat, positions = keys.ravel(), np.arange(keys.size)
    bits = min(16, keys.size.bit_length() + 4)
    buckets = (flat >> np.uint64(64 - bits)).view(np.int64)
    table = np.empty(1 << bits, np.int64)
    table[buckets] = positions
    owners = table.take(buckets)
    np.copyto(owners, positions, where=flat.take(owners) != flat)
    chosen = np.flatnonzero(owners == positions)
    positions[chosen] = np.arange(len(chosen))
    return chosen, positions.take(owners).reshape(keys.shape)


def _take(rows: Tensor, index: Array) -> Tensor:
    """Concatenates the rows that each entry of `index` names."""
    return rows.index_select(0, torch.from_numpy(index.ravel())).view(len(index), -1)


@cache
def _window_offsets(
    shape: tuple[int, ...], window: tuple[int, ...], strides: tuple[int, ...]
) -> Array:
    """Returns each window's flat positions in an array of `shape`, as (windows, window size)."""
    positions = np.arange(np.prod(shape)).reshape(shape)
    windows = np.lib.stride_tricks.sliding_window_view(positions, window)
    return windows[tuple(slice(None, None, s) for s in strides)].reshape(-1, np.prod(window))


@cache
def _multipliers(stream: int, count: int) -> Array:
    """The multipliers are odd, so windows that differ in one entry never share a hash."""
    return np.random.PCG64(stream).random_raw(count) | np.uint64(1)
