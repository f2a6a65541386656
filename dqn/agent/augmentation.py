"""DrQ's image augmentation (Kostrikov et al., 2021). A stack's frames all change alike."""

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
    """As if the edges were repeated for `pixels`, and a window of the old size cut out."""
    count, _, height, width = observations.shape
    device = observations.device
    down, across = torch.randint(-pixels, pixels + 1, (2, count, 1, 1, 1), device=device)
    rows = (torch.arange(height, device=device)[:, None] + down).clamp(0, height - 1)
    columns = (torch.arange(width, device=device) + across).clamp(0, width - 1)
    places = (rows * width + columns).flatten(2).expand(-1, observations.shape[1], -1)
    return observations.flatten(2).gather(2, places).view_as(observations)


def random_intensity(observations: Tensor, scale: float) -> Tensor:
    """Floats, still on the scale of 0 to 255."""
    noise = torch.randn(len(observations), 1, 1, 1, device=observations.device)
    return observations * (1 + scale * noise.clamp(-2, 2))
