"""A quicker route through the input stage and the first convolution, for CPUs.

Convolutions over four channels are slow. One with stride 4 is exactly a stride-1 convolution over
4x4 pixel blocks, with 16 times the channels, and scaling its weights is cheaper than scaling the
pixels. The parameters keep their plain shapes.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dqn.networks.inputs import InputScaler

BLOCK = 4


def fits_blocks(observations: Tensor, layer: nn.Module) -> bool:
    return (
        isinstance(layer, nn.Conv2d)
        and layer.stride == (BLOCK, BLOCK)
        and observations.dtype == torch.uint8
        and observations.is_cpu
        and observations.is_contiguous()
        and not any(size % BLOCK for size in (*layer.kernel_size, *observations.shape[2:]))
    )


def convolve_blocks(observations: Tensor, scaler: InputScaler, layer: nn.Module) -> Tensor:
    """Equals `layer(scaler(observations))`."""
    assert isinstance(layer, nn.Conv2d)
    count, channels, height, width = observations.shape
    rows, columns = height // BLOCK, width // BLOCK
    # Four pixels move as one 32-bit word. Two transposes that each stay in the cache take half
    # the time of one, and NumPy's take half the time of torch's.
    words = observations.numpy().view(np.uint32).reshape(count, channels, rows, BLOCK, columns)
    strips = words.swapaxes(1, 2).reshape(count, rows, channels * BLOCK, columns)
    pixels = np.ascontiguousarray(strips.swapaxes(2, 3)).view(np.uint8)
    values = torch.from_numpy(pixels).float().permute(0, 3, 1, 2)
    if scaler.normalize:
        values.sub_(_as_blocks(scaler.mean[None]))
    return functional.conv2d(values, _as_blocks(layer.weight) * scaler.scale, layer.bias)


def _as_blocks(images: Tensor) -> Tensor:
    return functional.pixel_unshuffle(images, BLOCK).contiguous(memory_format=torch.channels_last)
