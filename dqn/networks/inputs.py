"""The one place where observations are scaled."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from dqn.types import Array, EnvSpec

# Frames are mostly background, so at unit variance the few moving pixels would be very large.
PIXEL_SPREADS = 2.0
# An adaptive scaler keeps all but the rarest values within so many spreads of their mean, and cuts
# those off. So one outlier cannot flatten a feature for the rest of the run.
USUAL_SHARE, USUAL_SPREADS, MOST_SPREADS = 0.98, 4.0, 8.0
LARGEST_SCALE = 1e30  # so that it stays finite in float32
Normalize = bool | Literal["adaptive"]


class InputScaler(nn.Module):
    """Scales pixels to 0..1, or with `normalize` standardises inputs by a fitted mean and spread.

    `still_gain` multiplies what a stack's frames have in common. Below 1, a small moving ball is
    not drowned out by a wall or a score.
    """

    mean: Tensor
    scale: Tensor
    fitted: Tensor

    def __init__(self, spec: EnvSpec, normalize: Normalize, still_gain: float = 1.0) -> None:
        super().__init__()
        self.normalize = bool(normalize)
        self.adapts = normalize == "adaptive" and not spec.is_image
        self.shapes = [spec.observation_shape]
        """That of each part, once it is scaled."""
        self._is_image = spec.is_image
        self._stack = spec.stack
        self._still_gain = still_gain if spec.stack > 1 else 1.0
        shape = spec.observation_shape
        scale = torch.tensor(1 / 255) if spec.is_image else torch.ones(shape)
        self.register_buffer("scale", scale, persistent=self.normalize)
        self.register_buffer("mean", torch.zeros(shape), persistent=self.normalize)
        self.register_buffer("fitted", torch.tensor(False), persistent=self.normalize)

    @property
    def needs_fit(self) -> bool:
        return self.normalize and not bool(self.fitted)

    def fit(self, observations: Array) -> None:
        mean = observations.mean(axis=0, dtype=np.float64)
        variance = np.zeros_like(mean)
        for observation in observations:  # one at a time, as all of them in float64 are large
            variance += (observation - mean) ** 2 / len(observations)
        if self._is_image:
            # The floor keeps a screen that hardly moved in the warm-up from blowing up later.
            spread = PIXEL_SPREADS * np.sqrt(np.maximum(variance.mean(), 1.0))
        elif self.adapts:  # what has never varied has no unit yet, and reads 0 until it does
            spread = np.sqrt(np.where(np.ptp(observations * 1.0, axis=0) > 0, variance, np.inf))
        else:
            spread = np.sqrt(np.where(variance > 1e-12, variance, 1.0))
        self.mean.copy_(torch.as_tensor(mean))
        self.scale.copy_(torch.as_tensor(np.minimum(1 / spread, LARGEST_SCALE)))
        self.fitted.fill_(True)

    def widen(self, observations: Array) -> None:
        """Widens the spread of each feature that these observations have outgrown."""
        distances = np.abs(observations - self.mean.cpu().numpy().astype(np.float64))
        scale = self.scale.cpu().numpy()
        with np.errstate(divide="ignore"):
            farthest = distances.max(axis=0)
            scale = np.where((scale == 0) & (farthest > 0), 1 / farthest, scale)
            usual = np.quantile(distances, USUAL_SHARE, axis=0, method="lower")
            self.scale.copy_(
                torch.as_tensor(np.minimum(scale, USUAL_SPREADS / usual)).clamp(max=LARGEST_SCALE)
            )

    def forward(self, observations: Tensor) -> Tensor:
        return self.apply_to(observations, self.mean if self.normalize else None)

    def apply_to(self, values: Tensor, mean: Tensor | None) -> Tensor:
        """Scales the same part of each frame in a stack, given that part of the mean."""
        values = values.to(self.scale.dtype)
        values = (values if mean is None else values - mean) * self.scale
        if self.adapts:
            values = values.clamp(-MOST_SPREADS, MOST_SPREADS)
        if self._still_gain == 1:
            return values
        frames = torch.unflatten(values, 1, (self._stack, -1))
        damped = frames.sub(frames.sum(1, keepdim=True), alpha=(1 - self._still_gain) / self._stack)
        return damped.flatten(1, 2)
