"""Losses, one value for each sample."""

import torch
from torch import Tensor
from torch.nn import functional


def huber(predictions: Tensor, targets: Tensor) -> Tensor:
    """Half the squared error up to an error of 1, and linear beyond."""
    return functional.huber_loss(predictions, targets, reduction="none")


def mse(predictions: Tensor, targets: Tensor) -> Tensor:
    """The squared error, not halved, as in Dopamine."""
    return functional.mse_loss(predictions, targets, reduction="none")


def half_mse(predictions: Tensor, targets: Tensor) -> Tensor:
    return mse(predictions, targets) / 2


LOSSES = {"huber": huber, "mse": mse, "half_mse": half_mse}


def project(values: Tensor, probabilities: Tensor, support: Tensor) -> Tensor:
    """Share each value's probability between its two nearest atoms (Bellemare et al., 2017, eq. 7).

    As a kernel, so that a value exactly on an atom is no special case.
    """
    spacing = (support[-1] - support[0]) / (len(support) - 1)
    distances = values.clamp(support[0], support[-1])[:, :, None] - support
    shares = (1 - distances.abs() / spacing).clamp(min=0)
    return torch.einsum("bj,bji->bi", probabilities, shares)


def quantile_huber(quantiles: Tensor, fractions: Tensor, targets: Tensor, kappa: float) -> Tensor:
    """Summed over the quantiles and averaged over the targets (Dabney et al., 2018b, eq. 3)."""
    shape = (*quantiles.shape, targets.shape[1])
    ours, theirs = quantiles[:, :, None].expand(shape), targets[:, None, :].expand(shape)
    fractions = fractions[..., None]
    weights = torch.where(theirs < ours, 1 - fractions, fractions)
    # This is the Huber loss over kappa, and at kappa 0 its limit, the absolute error.
    sizes = functional.smooth_l1_loss(ours, theirs, reduction="none", beta=kappa)
    return (weights * sizes).sum((1, 2)) / targets.shape[1]
