"""The residual encoder of Espeholt et al. (2018), with the options of Clark et al. (2024)."""

from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from dqn.settings.network import ImpalaSettings

CHANNELS = (16, 32, 32)
BLOCKS = 2


class Residual(nn.Module):
    def __init__(self, channels: int, normed: bool) -> None:
        super().__init__()
        first, second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        self.layers = nn.Sequential(nn.ReLU(), first, nn.ReLU(), second)
        self._normed = normed

    def forward(self, maps: Tensor) -> Tensor:
        change: Tensor = self.layers(maps)
        return maps + change

    def constrain(self) -> None:
        """Adds spectral normalisation. Call it after initialisation, which needs plain weights."""
        for layer in self.layers:
            if self._normed and isinstance(layer, nn.Conv2d):
                spectral_norm(layer)


def impala_stages(channels: int, settings: ImpalaSettings) -> list[list[nn.Module]]:
    """Returns each stage's layers, of which the first is the convolution that widens it."""
    stages: list[list[nn.Module]] = []
    for outputs in (settings.width * count for count in CHANNELS):
        widen, halve = nn.Conv2d(channels, outputs, 3, padding=1), nn.MaxPool2d(3, 2, padding=1)
        blocks = [Residual(outputs, settings.spectral_norm) for _ in range(BLOCKS)]
        stages.append([widen, halve, *blocks])
        channels = outputs
    return stages
