"""Moves a batch to the learner's device."""

from typing import NamedTuple

import torch
from torch import Tensor

from dqn.types import Array, Batch


class DeviceBatch(NamedTuple):
    """The tensors that an update reads. Pixels are still uint8."""

    states: Tensor  # (batch, *observation_shape)
    actions: Tensor  # (batch,)
    rewards: Tensor  # (batch,): the discounted sum over the n steps
    next_states: Tensor  # (batch, *observation_shape): n steps later
    discounts: Tensor  # (batch,): gamma ** n, or 0 after a terminal step
    weights: Tensor | None  # (batch,): importance weights, from prioritized sampling


def to_device(batch: Batch, device: torch.device) -> DeviceBatch:
    """Returns without waiting for a CUDA device, and without a copy on a CPU."""

    def move(array: Array) -> Tensor:
        tensor = torch.from_numpy(array)
        if device.type == "cuda":  # only a copy from pinned memory runs while the host goes on
            return tensor.pin_memory().to(device, non_blocking=True)
        return tensor.to(device)

    arrays = (batch.states, batch.actions, batch.rewards, batch.next_states, batch.discounts)
    weights = None if batch.weights is None else move(batch.weights)
    return DeviceBatch._make([*map(move, arrays), weights])
