"""Moves a batch to the learner's device."""

from typing import NamedTuple

import torch
from torch import Tensor

from dqn.support.devices import staged
from dqn.types import Array, Batch


class DeviceBatch(NamedTuple):
    """The tensors that an update reads. Pixels are still uint8."""

    states: Tensor  # (batch, *observation_shape)
    actions: Tensor  # (batch,)
    rewards: Tensor  # (batch,): the discounted sum over the n steps
    next_states: Tensor  # (batch, *observation_shape): n steps later
    discounts: Tensor  # (batch,): gamma ** n, or 0 after a terminal step
    weights: Tensor | None  # (batch,): importance weights, from prioritized sampling


class Sequences(NamedTuple):
    """The single steps that follow each state of a batch, all as (batch, steps, ...)."""

    actions: Tensor  # a_t, a_t+1, ...
    rewards: Tensor  # as learning sees them
    states: Tensor  # s_t+1, s_t+2, ...
    terminated: Tensor  # true for a step that ended its episode, or a life if that is terminal
    mask: Tensor  # false for the steps after such an end, a truncation or the newest stored step


class SequenceBatch(DeviceBatch):
    """A batch with sequences. They are no field, so that it still unpacks into six."""

    sequences: Sequences


def to_device(batch: Batch, device: torch.device) -> DeviceBatch:
    """Returns without waiting for a CUDA device, and without a copy on a CPU."""

    arrays = (batch.states, batch.actions, batch.rewards, batch.next_states, batch.discounts)
    weights = None if batch.weights is None else _move(batch.weights, device)
    fields = [*(_move(array, device) for array in arrays), weights]
    if batch.sequence_mask is None:
        return DeviceBatch._make(fields)
    moved = SequenceBatch._make(fields)
    steps = (getattr(batch, f"sequence_{name}") for name in Sequences._fields)
    moved.sequences = Sequences._make(_move(array, device) for array in steps)
    return moved


def as_device_scalar(value: float | Tensor, device: torch.device) -> Tensor:
    """A number is written by a kernel, because copying it from the host would wait."""
    return value if isinstance(value, Tensor) else torch.full((), float(value), device=device)


def _move(array: Array, device: torch.device) -> Tensor:
    return staged(array, device).to(device, non_blocking=device.type == "cuda")
