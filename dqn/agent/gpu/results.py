"""An update's results as one row of numbers, which a graph can write and the host reads at once."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dqn.agent import UpdateResult
from dqn.agent.gpu.graphs import Outputs
from dqn.agent.learner import STATISTICS
from dqn.types import Array

SCALARS = len(UpdateResult._fields) - 1


class Names(NamedTuple):
    of_tensors: tuple[str, ...]  # the metrics in the row
    constants: dict[str, float]


class Results(NamedTuple):
    statistics: list[float]
    td_errors: Array
    slots: Array  # empty for a batch from the host
    metrics: dict[str, float]


def split_metrics(metrics: Mapping[str, Any], device: torch.device) -> tuple[list[Tensor], Names]:
    tensors = {name: v.to(device).view(1) for name, v in metrics.items() if isinstance(v, Tensor)}
    constants = {name: value for name, value in metrics.items() if name not in tensors}
    return list(tensors.values()), Names(tuple(tensors), constants)


def named(names: Names, values: Array) -> dict[str, float]:
    return dict(zip(names.of_tensors, values.tolist(), strict=True)) | names.constants


def pack(result: UpdateResult, slots: Tensor | None = None) -> Outputs:
    added = {name: value for name, value in result.metrics.items() if name not in STATISTICS}
    metrics, names = split_metrics(added, result.loss.device)
    head = torch.cat([torch.stack(result[:-1]), result.td_errors, *metrics]).double()
    return head if slots is None else torch.cat([head, slots.double()]), names


def unpack(row: Array, names: Names, batch_size: int) -> Results:
    errors_end = SCALARS + batch_size
    end = errors_end + len(names.of_tensors)
    metrics, slots = named(names, row[errors_end:end]), row[end:].astype(np.int64)
    return Results(row[:SCALARS].tolist(), row[SCALARS:errors_end], slots, metrics)
