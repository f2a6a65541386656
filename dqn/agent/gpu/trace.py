"""Watches the tensor operations of one call, to learn whether a graph could stand in for it."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dqn.agent.gpu.dispatch import (
    OperationWatcher,
    leaves,
    map_tensors,
    written_arguments,
)

_TORCH = str(Path(torch.__file__).parent)
_aten = torch.ops.aten
_COPIES = (_aten._to_copy.default, _aten.copy_.default)
_INDEXING = (_aten.index.Tensor, _aten.index_put_.default, _aten.index_put.default)


class Step(NamedTuple):
    operation: Any
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    results: list[Tensor]


class Trace(OperationWatcher):  # type: ignore[no-untyped-call]
    """Enter it around a call. It also keeps what the call overwrites, so that it can be undone."""

    def __init__(self, device: torch.device, keep_steps: bool = False) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._device, self._keep_steps = device, keep_steps
        self._made: set[int] = set()  # the addresses of the tensors that the call made
        self._signature: list[tuple[str, str]] = []
        self.steps: list[Step] = []
        self.overwritten: dict[tuple[int, int], tuple[Tensor, Tensor]] = {}
        """Each older tensor that the call changed, and its values from before."""
        self.obstacle: str | None = None

    def __len__(self) -> int:
        """How many operations did any work."""
        return len(self._signature)

    def run(self, operation: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        for tensor in written_arguments(operation, arguments, options):
            key = (tensor.data_ptr(), tensor.numel())
            if _address(tensor) not in self._made and key not in self.overwritten:
                self.overwritten[key] = (tensor.detach(), tensor.detach().clone())
        given, place = leaves([arguments, options]), _caller()
        with self._noting_waits(place):
            result = operation(*arguments, **options)
        results = [leaf for leaf in leaves(result) if isinstance(leaf, Tensor)]
        if problem := self._problem(operation, arguments, given, results):
            self.obstacle = self.obstacle or f"{problem} ({place})"
        if operation is _aten.lift_fresh.default:  # a number that was made into a tensor
            self._made.add(_address(result))
            if result.is_cpu:
                self._signature.append((repr(result.tolist()), place))
        elif not (operation.is_view or torch.Tag.inplace_view in operation.tags):
            self._signature.append((f"{operation} {[self._describe(v) for v in given]}", place))
            read = {_address(value) for value in given if isinstance(value, Tensor)}
            self._made |= {_address(tensor) for tensor in results} - read
            if self._keep_steps:
                kept = map_tensors(Tensor.detach, (arguments, options, results))
                self.steps.append(Step(operation, *kept))
        return result

    def first_difference(self, other: "Trace") -> str | None:
        """Where the two calls first gave their operations other numbers, shapes or tensors."""
        for ours, theirs in zip_longest(self._signature, other._signature):
            if ours != theirs:
                return (ours or theirs)[1]
        return None

    def _describe(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return "generator" if isinstance(value, torch.Generator) else value
        if value.is_cpu and self._device.type != "cpu":  # a kernel takes it as a constant
            return value.tolist()
        return tuple(value.shape), _address(value) not in self._made and value.data_ptr()

    def _problem(
        self, operation: Any, arguments: tuple[Any, ...], given: list[Any], results: list[Tensor]
    ) -> str | None:
        tensors = [value for value in (*given, *results) if isinstance(value, Tensor)]
        if operation in _INDEXING:
            by_mask = any(i is not None and i.dtype == torch.bool for i in arguments[1])
            # torch turns the filling of a mask with one number into `masked_fill`.
            if by_mask and (operation is _INDEXING[0] or arguments[2].ndim):
                return "it selects by a mask, which gives a shape that depends on values"
        elif {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*operation.tags}:
            return "it reads a tensor's value"
        if operation is _aten.lift_fresh.default and (results[0].ndim or not results[0].is_cpu):
            return "it makes a tensor from values on the host"
        if operation in _COPIES and len({tensor.device for tensor in tensors}) > 1:
            return "it copies between the host and the device"
        if torch.Tag.nondeterministic_seeded in operation.tags:
            if any(isinstance(value, torch.Generator) for value in given):
                return "it draws from a generator of its own"
            if self._device.type != "cpu" and all(tensor.is_cpu for tensor in tensors):
                return "it draws random numbers on the host"
        return None

    @contextmanager
    def _noting_waits(self, place: str) -> Iterator[None]:
        """Some kernels wait for the GPU inside, and a capture that meets one cannot recover."""
        if self._device.type != "cuda":
            yield
            return
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            before = torch.cuda.get_sync_debug_mode()
            torch.cuda.set_sync_debug_mode("warn")
            try:
                yield
            finally:
                torch.cuda.set_sync_debug_mode(before)
        if any("called a synchronizing" in str(warning.message) for warning in caught):
            self.obstacle = self.obstacle or f"it waits for the GPU ({place})"


class Tape:
    """Does on any device what a CUDA graph does: the same operations, on the same memory."""

    def __init__(self, steps: list[Step]) -> None:
        self._steps = steps

    @torch.no_grad()
    def replay(self) -> None:
        for operation, arguments, options, results in self._steps:
            fresh = [v for v in leaves(operation(*arguments, **options)) if isinstance(v, Tensor)]
            for kept, tensor in zip(results, fresh, strict=True):
                if kept.data_ptr() != tensor.data_ptr():
                    kept.copy_(tensor)


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _caller() -> str:
    """The line, outside torch and this machinery, that asked for the operation."""
    frame: FrameType | None = sys._getframe(3)
    while frame and frame.f_code.co_filename.startswith(_TORCH):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}, line {frame.f_lineno}" if frame else "a backward pass"
