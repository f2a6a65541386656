"""Dense layers, with or without noise."""

from enum import Enum, auto

import torch
from torch import Tensor, nn
from torch.nn import functional

from dqn.settings import NetworkSettings


class Use(Enum):
    """What a pass through the network is for."""

    GREEDY = auto()  # evaluation and export: nothing is random
    EXPLORE = auto()  # Q-values for choosing an action; each row gets independent noise
    LEARN = auto()  # the prediction that the loss moves
    TARGET = auto()  # the next state's prediction, from which the target is made


class Dense(nn.Linear):
    linear = staticmethod(functional.linear)

    def forward(self, input: Tensor, use: Use = Use.GREEDY) -> Tensor:
        return self.linear(input, self.weight, self.bias)


class NoisyDense(Dense):
    """Factorised Gaussian noise (Fortunato et al., 2018), drawn anew for each pass.

    y = (W + sigma_W * outer(f(e_out), f(e_in))) x + b + sigma_b * f(e_out)

    Here e_in and e_out are standard normal, and f(e) = sign(e) * sqrt(|e|).
    """

    def __init__(self, inputs: int, outputs: int, sigma: float) -> None:
        super().__init__(inputs, outputs)
        self.weight_sigma = nn.Parameter(torch.full_like(self.weight, sigma / inputs**0.5))
        self.bias_sigma = nn.Parameter(torch.full_like(self.bias, sigma / inputs**0.5))

    def forward(self, input: Tensor, use: Use = Use.GREEDY) -> Tensor:
        mean = super().forward(input)
        if use is Use.GREEDY:
            return mean
        rows = (len(input) if use is Use.EXPLORE else 1, *[1] * (input.ndim - 2))
        sizes = (self.in_features, self.out_features)
        noise = torch.randn(*rows, sum(sizes), device=input.device, dtype=input.dtype)
        input_noise, output_noise = (noise.sign() * noise.abs().sqrt()).split_with_sizes(sizes, -1)
        # The noisy matrix is never formed: that would take longer, and serve only one row.
        spread = self.linear(input * input_noise, self.weight_sigma, self.bias_sigma)
        return mean + output_noise * spread


def build_dense(inputs: int, outputs: int, settings: NetworkSettings) -> Dense:
    if settings.noisy:
        return NoisyDense(inputs, outputs, settings.noise_sigma)
    return Dense(inputs, outputs)


class ChannelNorm(nn.LayerNorm):
    """LayerNorm over the channels at each position, as Flax applies it to a feature map."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.movedim(1, -1)).movedim(-1, 1)


class FlattenWithLargest(nn.Module):
    """Flattens in (row, column, channel) order, and appends each channel's largest value."""

    def forward(self, maps: Tensor) -> Tensor:
        return torch.cat([maps.permute(0, 2, 3, 1).flatten(1), maps.amax((2, 3))], 1)


class Hidden(nn.Module):
    def __init__(self, inputs: int, settings: NetworkSettings) -> None:
        super().__init__()
        self.dense = build_dense(inputs, settings.hidden_units, settings)
        self.norm = nn.LayerNorm(settings.hidden_units) if settings.layer_norm else nn.Identity()
        self.activation = nn.GELU("tanh") if settings.encoder == "hadamax" else nn.ReLU()

    def forward(self, features: Tensor, use: Use) -> Tensor:
        hidden: Tensor = self.activation(self.norm(self.dense(features, use)))
        return hidden


def min_max_normalize(features: Tensor) -> Tensor:
    """(z - min z) / (max z - min z + 1e-5), over all of each sample's features."""
    axes = tuple(range(1, features.ndim))
    low, high = features.amin(axes, keepdim=True), features.amax(axes, keepdim=True)
    return (features - low) / (high - low + 1e-5)
