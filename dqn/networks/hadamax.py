"""The Hadamax encoder (Kooi et al., 2025)."""

import math

from torch import Tensor, nn
from torch.nn import functional

from dqn.networks.layers import ChannelNorm

# (channels, kernel, pool, pool's stride) of each block
BLOCKS = ((32, 8, 4, 4), (64, 4, 2, 2), (64, 3, 3, 1))
Size = int | tuple[int, ...]
"""A square's side, or (height, width)."""


def same_padding(size: Size, kernel: int, stride: int) -> tuple[int, int, int, int]:
    """(left, right, top, bottom), as TensorFlow and Flax pad: an odd pixel goes at the end."""
    sides = (size, size) if isinstance(size, int) else size
    rows, columns = ((math.ceil(side / stride) - 1) * stride + kernel - side for side in sides)
    return columns // 2, columns - columns // 2, rows // 2, rows - rows // 2


class HadamaxBlock(nn.Module):
    """maxpool(gelu(LN(conv_a x)) * gelu(LN(conv_b x))), where both convolutions have stride 1."""

    def __init__(
        self, size: Size, inputs: int, outputs: int, kernel: int, pool: int, stride: int
    ) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(nn.Conv2d(inputs, outputs, kernel) for _ in range(2))
        self.norms = nn.ModuleList(ChannelNorm(outputs) for _ in range(2))
        self.pool = nn.MaxPool2d(pool, stride)
        self._padding = same_padding(size, kernel, 1)
        self._pool_padding = same_padding(size, pool, stride)

    def initialize(self) -> None:
        for parameter in self.convolutions.parameters():
            (nn.init.xavier_normal_ if parameter.ndim > 1 else nn.init.zeros_)(parameter)

    def forward(self, maps: Tensor) -> Tensor:
        padded = functional.pad(maps, self._padding)
        first, second = (
            functional.gelu(norm(convolution(padded)), approximate="tanh")
            for convolution, norm in zip(self.convolutions, self.norms, strict=True)
        )
        pooled: Tensor = self.pool(
            functional.pad(first * second, self._pool_padding, value=-math.inf)
        )
        return pooled
