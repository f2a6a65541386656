"""DrQ's image augmentation (Kostrikov et al., 2021). All frames of a stack change alike."""

import torch
from torch import Tensor

from dqn.settings import AugmentationSettings


def augment(observations: Tensor, settings: AugmentationSettings) -> Tensor:
    if settings.shift_pixels:
        observations = random_shift(observations, settings.shift_pixels)
    if settings.intensity:
        observations = random_intensity(observations, settings.intensity)
    return observations


def random_shift(observations: Tensor, pixels: int) -> Tensor:
    """Pads (batch, channels, height, width) by repeating the edges, then crops at random."""
    count, _, height, width = observations.shape
    device = observations.device
    down, across = draw_shifts(count, pixels, device)
    rows = (torch.arange(height, device=device)[:, None] + down).clamp(0, height - 1)
    columns = (torch.arange(width, device=device) + across).clamp(0, width - 1)
    indices = (rows * width + columns).flatten(2).expand(-1, observations.shape[1], -1)
    return observations.flatten(2).gather(2, indices).view_as(observations)


def random_intensity(observations: Tensor, scale: float) -> Tensor:
    """Multiplies each stack by a random factor near 1. Gives floats on the scale of 0 to 255."""
    return observations * draw_factors(len(observations), scale, observations.device)


def draw_shifts(count: int, pixels: int, device: torch.device) -> Tensor:
    return torch.randint(-pixels, pixels + 1, (2, count, 1, 1, 1), device=device)


def draw_factors(count: int, scale: float, device: torch.device) -> Tensor:
    return 1 + scale * torch.randn(count, 1, 1, 1, device=device).clamp(-2, 2)
