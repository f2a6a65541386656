"""Unpacks and scales the observations that are neither plain pixels nor a plain vector."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dqn.networks.inputs import InputScaler, Normalize
from dqn.types import Array, EnvSpec, Part

MOST_ONE_HOT_SYMBOLS = 32
DIGIT_SYMBOLS = 16


def unpack(spec: EnvSpec, observations: Tensor) -> list[Tensor]:
    """`EnvSpec.unpack` for tensors."""
    if not spec.is_packed:
        return [observations]
    frames = observations.reshape(len(observations), spec.stack, -1)
    return [
        frames[:, :, span].view(getattr(torch, part.dtype)).reshape(-1, *spec.stacked_shape(part))
        for part, span in zip(spec.parts, spec.spans, strict=True)
    ]


def symbol_codes(count: int) -> Array:
    """Returns each symbol's planes, as (count, planes). They are one-hot for few symbols.

    Many symbols would take too many planes, so each of their digits in base 16 is one-hot.
    """
    if count <= MOST_ONE_HOT_SYMBOLS:
        return np.eye(count, dtype=np.float32)
    places = DIGIT_SYMBOLS ** np.arange(math.ceil((count - 1).bit_length() / 4))
    digits = np.arange(count)[:, None] // places % DIGIT_SYMBOLS
    codes: Array = np.eye(DIGIT_SYMBOLS, dtype=np.float32)[digits].reshape(count, -1)
    return codes


class _Symbols(nn.Module):
    """(batch, channels, height, width) symbols become the planes of their codes."""

    codes: Tensor

    def __init__(self, part: Part, shape: tuple[int, ...]) -> None:
        super().__init__()
        self._low = part.low
        self.register_buffer("codes", torch.tensor(symbol_codes(part.count)), persistent=False)
        self.shape = (shape[0] * self.codes.shape[1], *shape[1:])

    def forward(self, symbols: Tensor) -> Tensor:
        # The zeros that pad a stack may be no symbol.
        rows = (symbols.long() - self._low).clamp(0, len(self.codes) - 1).permute(0, 2, 3, 1)
        planes = self.codes.index_select(0, rows.flatten())
        return planes.view(-1, *self.shape[1:], self.shape[0]).permute(0, 3, 1, 2)


class _OneHot(nn.Module):
    def __init__(self, part: Part, shape: tuple[int, ...]) -> None:
        super().__init__()
        self._low, self._count = part.low, part.count
        self.shape = (shape[0] * part.count,)

    def forward(self, values: Tensor) -> Tensor:
        choices = torch.arange(self._low, self._low + self._count, device=values.device)
        return (values.long()[:, :, None] == choices).flatten(1).float()


class _Numbers(nn.Module):
    """An image or a vector is scaled as it would be alone.

    A grid is divided. If it holds more than bytes, an adaptive scaler then normalises each plane.
    """

    def __init__(self, part: Part, stack: int, normalize: Normalize, still_gain: float) -> None:
        super().__init__()
        self._gain = (255 if part.is_picture else 1) / part.divisor
        alone = EnvSpec(part.shape, "uint8" if part.is_picture else "float32", stack, ())
        self.shape = alone.observation_shape
        self.scaler, self._by_plane = None, part.kind == "grid"
        if part.kind != "grid":
            self.scaler = InputScaler(alone, normalize, still_gain if part.is_picture else 1.0)
        elif normalize == "adaptive" and np.dtype(part.dtype).itemsize > 1:
            self.scaler = InputScaler(EnvSpec(self.shape[:1], "float32", 1, ()), normalize)

    def samples(self, values: Array) -> Array:
        """What its scaler is fitted to. Each cell of a grid is one sample of the planes."""
        values = values if self._gain == 1 else values * np.float32(self._gain)
        return np.moveaxis(values, 1, -1).reshape(-1, self.shape[0]) if self._by_plane else values

    def forward(self, values: Tensor) -> Tensor:
        values = values.float() if self._gain == 1 else values.float() * self._gain
        if self.scaler and self._by_plane:
            planes: Tensor = self.scaler(values.permute(0, 2, 3, 1))
            return planes.permute(0, 3, 1, 2)
        scaled: Tensor = self.scaler(values) if self.scaler else values
        return scaled


class PartScaler(InputScaler):
    """One part keeps its shape. Several are flattened and joined. A mask is left out."""

    def __init__(self, spec: EnvSpec, normalize: Normalize, still_gain: float = 1.0) -> None:
        super().__init__(EnvSpec((1,), "float32", 1, ()), normalize)
        self._spec = spec
        coders = {"symbols": _Symbols, "discrete": _OneHot}
        scalers: list[Any] = [
            coders[part.kind](part, spec.stacked_shape(part))
            if part.kind in coders
            else _Numbers(part, spec.stack, normalize, still_gain)
            for part in spec.seen_parts
        ]
        self.parts = nn.ModuleList(scalers)
        self.shapes = [scaler.shape for scaler in scalers]
        self.adapts = any(isinstance(m, InputScaler) and m.adapts for m in self.parts.modules())

    def fit(self, observations: Array) -> None:
        for scaler, samples in self._samples(observations):
            scaler.fit(samples)
        self.fitted.fill_(True)

    def widen(self, observations: Array) -> None:
        for scaler, samples in self._samples(observations):
            if scaler.adapts:
                scaler.widen(samples)

    def _samples(self, observations: Array) -> Iterator[tuple[InputScaler, Array]]:
        for part, values in zip(self.parts, self._spec.unpack(observations), strict=False):
            if isinstance(part, _Numbers) and part.scaler:
                yield part.scaler, part.samples(values)

    def forward(self, observations: Tensor) -> Tensor:
        return self.join(unpack(self._spec, observations))

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        scaled: list[Tensor] = [
            scaler(values) for scaler, values in zip(self.parts, parts, strict=False)
        ]
        joined = scaled[0] if len(scaled) == 1 else torch.cat([p.flatten(1) for p in scaled], 1)
        return joined.to(self.scale.dtype)


def build_scaler(spec: EnvSpec, normalize: Normalize, still_gain: float) -> InputScaler:
    kind = PartScaler if spec.parts and not spec.is_image else InputScaler
    return kind(spec, normalize, still_gain)
