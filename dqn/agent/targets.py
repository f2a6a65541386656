"""Target rules: what a next state is worth."""

from collections.abc import Callable

from torch import Tensor

QFunction = Callable[[Tensor], Tensor]


def max_value(next_states: Tensor, online: QFunction, target: QFunction) -> Tensor:
    """Mnih et al., 2015: the target network chooses the action and values it."""
    return target(next_states).amax(dim=1)


def double_value(next_states: Tensor, online: QFunction, target: QFunction) -> Tensor:
    """Van Hasselt et al., 2016: the online network chooses, and the target network values."""
    actions = online(next_states).argmax(dim=1, keepdim=True)
    return target(next_states).gather(1, actions).squeeze(1)


TARGET_RULES = {"max": max_value, "double": double_value}
