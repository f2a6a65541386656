"""Lets the plain update run with single methods replaced by quicker equals."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim.adam import adam

from dqn.agent.optimizer import BETA1, BETA2, AnyOptimizer, Optimizer


class Shortcut(NamedTuple):
    owner: object
    method: str
    replacement: Callable[..., Any]


@contextmanager
def taking(shortcuts: Iterable[Shortcut]) -> Iterator[None]:
    """A method that the user's code has replaced on its object stays theirs."""
    taken = [each for each in shortcuts if each.method not in vars(each.owner)]
    for owner, method, replacement in taken:
        vars(owner)[method] = replacement
    try:
        yield
    finally:
        for owner, method, _ in taken:
            vars(owner).pop(method, None)


def adam_shortcut(optimizer: AnyOptimizer) -> list[Shortcut]:
    """Torch's own kernel, where the optimiser is Adam."""
    if isinstance(optimizer, Optimizer) and optimizer.is_adam:
        return [Shortcut(optimizer, "step", partial(_fused_adam_step, optimizer))]
    return []


def _fused_adam_step(
    optimizer: Optimizer,
    gradients: list[Tensor],
    learning_rate: float | Tensor,
    divisor: Tensor | None,
    skip: Tensor,
) -> None:
    # The kernel walks raw memory, so gradients and moments need their parameter's layout.
    def laid_out(tensor: Tensor, like: Tensor) -> Tensor:
        return tensor if tensor.stride() == like.stride() else torch.empty_like(like).copy_(tensor)

    gradients = list(map(laid_out, gradients, optimizer.parameters))
    for moments in optimizer.moments()[:2]:
        for moment, parameter in zip(moments, optimizer.parameters, strict=True):
            if (fitting := laid_out(moment, parameter)) is not moment:
                moment.data = fitting
    columns = (optimizer.parameters, gradients, *optimizer.moments())
    for decay in set(optimizer.decays):
        pairs = zip(optimizer.decays, optimizer.parameters, strict=True)
        chosen = [one == decay and parameter.requires_grad for one, parameter in pairs]
        weights, their_gradients, means, squares, steps = (
            list(compress(column, chosen)) for column in columns
        )
        adam(
            *(weights, their_gradients, means, squares, [], steps),
            fused=True,
            grad_scale=divisor,
            found_inf=skip.float(),
            amsgrad=False,
            beta1=BETA1,
            beta2=BETA2,
            lr=learning_rate,
            weight_decay=decay,
            decoupled_weight_decay=True,
            eps=optimizer.eps,
            maximize=False,
        )
