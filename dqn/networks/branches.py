"""The encoder for an observation of several parts."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Branches(nn.ModuleList):
    """Gives each part to an encoder of its own, and puts their features side by side."""

    def __init__(self, encoders: Sequence[nn.Module], shapes: Sequence[tuple[int, ...]]) -> None:
        super().__init__(encoders)
        self._shapes = shapes

    def forward(self, inputs: Tensor) -> Tensor:
        parts = inputs.split_with_sizes([math.prod(shape) for shape in self._shapes], 1)
        branches = zip(self, parts, self._shapes, strict=True)
        return torch.cat([encode(part.reshape(-1, *shape)) for encode, part, shape in branches], 1)
