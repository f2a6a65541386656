"""Moves a batch to the learner's device."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dqn.support.devices import upload
from dqn.types import Batch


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
    arrays = (batch.states, batch.actions, batch.rewards, batch.next_states, batch.discounts)
    weights = None if batch.weights is None else upload(batch.weights, device)
    fields = [*(upload(array, device) for array in arrays), weights]
    if batch.sequence_mask is None:
        return DeviceBatch._make(fields)
    steps = (getattr(batch, f"sequence_{name}") for name in Sequences._fields)
    return with_sequences(fields, [upload(array, device) for array in steps])


def with_sequences(fields: Sequence[Tensor | None], sequences: Sequence[Tensor]) -> DeviceBatch:
    """Joins the fields of a `DeviceBatch` and those of its `Sequences`, if it has any."""
    if not sequences:
        return DeviceBatch._make(fields)
    batch = SequenceBatch._make(fields)
    batch.sequences = Sequences._make(sequences)
    return batch


def as_device_scalar(value: float | Tensor, device: torch.device) -> Tensor:
    """A number is written by a kernel, because copying it from the host would wait."""
    return value if isinstance(value, Tensor) else torch.full((), float(value), device=device)
