"""Losses, one value for each sample."""

from torch import Tensor
from torch.nn import functional


def huber(predictions: Tensor, targets: Tensor) -> Tensor:
    """Half the squared error up to an error of 1, and linear beyond."""
    return functional.huber_loss(predictions, targets, reduction="none")


def mse(predictions: Tensor, targets: Tensor) -> Tensor:
    """The squared error, not halved, as in Dopamine."""
    return functional.mse_loss(predictions, targets, reduction="none")


LOSSES = {"huber": huber, "mse": mse}
