"""Records a function's tensor operations once, and replays them without Python.

A graph is used only after it has given the plain call's result, on inputs that it had not seen.
"""

import logging
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from dqn.agent.gpu.python_state import first_change, global_generators, python_state
from dqn.agent.gpu.trace import Tape, Trace
from dqn.support.devices import generator_of, ran_out_of_gpu_memory, tensor_operations_only
from dqn.support.torch_private import has_hooks

logger = logging.getLogger(__name__)
Outputs = tuple[Tensor, Any]
"""One tensor, and a description of it that is the same for each call."""
Function = Callable[..., Outputs]
MOST_RESTARTS = 20
TOO_LARGE = "the GPU has too little memory for one"
# A GPU adds in no fixed order, and Adam blows up the rounding of a gradient that is nearly 0.
OUTPUT_TOLERANCE = 1e-3
CHANGE_TOLERANCE = 0.02  # as a share of the largest change in the same tensor
MOST_OUTLIERS = 0.01  # as a share of all the numbers that a call changes


class Recording(Protocol):
    def replay(self) -> None: ...


class Unfit(Exception):
    """Says why a graph cannot stand in for the function."""


@dataclass
class _Graph:
    inputs: list[Tensor]
    trace: Trace | None = None
    recording: Recording | None = None
    outputs: Outputs | None = None
    checked: bool = False
    operations: int = 0


class Graphs:
    """One graph for each variant of a function. The first call of a variant is plain, the second
    is recorded, and the third checks the recording.
    """

    def __init__(
        self,
        what: str,
        device: torch.device,
        parts: Callable[[], Mapping[str, object]],
        enabled: bool = True,
    ) -> None:
        """`what` begins a sentence. `parts` gives the objects whose Python state it may read."""
        self._what, self._device, self._parts = what, device, parts
        self.enabled = enabled
        self.dropped_because: str | None = None
        self.replays = self._restarts = 0
        self._graphs: dict[Hashable, _Graph] = {}
        self._python_state: dict[str, object] = {}
        self.may_be_stale = False
        """Set it when other code has had the chance to change the parts."""

    @property
    def operations(self) -> int:
        """How many the smallest graph holds."""
        return min((g.operations for g in self._graphs.values() if g.checked), default=0)

    def clear(self) -> None:
        self._graphs.clear()

    def __call__(self, function: Function, variant: Hashable, *inputs: Tensor) -> Outputs:
        """`inputs` may be on the host. The next call may overwrite the tensor that this returns."""
        if self.may_be_stale and self._graphs:
            self._restart_if_changed()
        self.may_be_stale = False
        if not self.enabled:
            return function(*(self._copy(tensor, copy=False) for tensor in inputs))
        with tensor_operations_only():
            if (graph := self._graphs.get(variant)) is None:
                graph = _Graph([self._copy(tensor, copy=True) for tensor in inputs])
                outputs = function(*graph.inputs)
                self._restart_if_changed()
                self._graphs[variant] = graph
                return outputs
            for fixed, tensor in zip(graph.inputs, inputs, strict=True):
                fixed.copy_(tensor, non_blocking=True)
            if not graph.checked:
                return self._prepare(graph, function)
        assert graph.recording is not None
        assert graph.outputs is not None
        graph.recording.replay()
        self.replays += 1
        return graph.outputs

    def _copy(self, tensor: Tensor, copy: bool) -> Tensor:
        return tensor.to(self._device, non_blocking=self._device.type == "cuda", copy=copy)

    def _prepare(self, graph: _Graph, function: Function) -> Outputs:
        """Makes the plain call, whose result stands, and records the graph or checks it."""
        generator = generator_of(self._device)
        random_state, before = generator.get_state(), global_generators() | self._python_state
        keep_steps = self._device.type != "cuda" and graph.trace is None
        with Trace(self._device, keep_steps) as trace:
            outputs = function(*graph.inputs)
        try:
            self._refuse_obstacles(trace, before)
            if graph.trace is None:
                self._record(graph, function, trace, outputs)
            else:
                generator.set_state(random_state)
                self._check(graph, trace, outputs)
        except Unfit as reason:
            self._drop(str(reason))
        except torch.OutOfMemoryError:
            self._drop(TOO_LARGE)
        return outputs

    def _refuse_obstacles(self, trace: Trace, before: dict[str, object]) -> None:
        parts = self._parts()
        for name, part in parts.items():
            if isinstance(part, nn.Module) and any(map(has_hooks, part.modules())):
                raise Unfit(f"the {name} has hooks")
        if trace.obstacle:
            raise Unfit(trace.obstacle)
        if changed := first_change(before, global_generators() | python_state(parts)):
            raise Unfit(f"it changes a value in Python ({changed})")

    def _record(self, graph: _Graph, function: Function, trace: Trace, outputs: Outputs) -> None:
        trace.overwritten.clear()
        graph.trace, graph.operations = trace, len(trace)
        if self._device.type != "cuda":
            graph.recording, graph.outputs = Tape(trace.steps), outputs
            return
        # The variants never run at the same time, so they can share their working memory.
        others = (other.recording for other in self._graphs.values())
        pool = next((o.pool() for o in others if isinstance(o, torch.cuda.CUDAGraph)), None)
        recording = torch.cuda.CUDAGraph()
        try:
            with self._capturing(recording, pool):
                graph.outputs = function(*graph.inputs)
        except Exception as error:
            # A capture that fails leaves torch's generator unusable, until another one has ended.
            with self._capturing(torch.cuda.CUDAGraph()):
                torch.zeros(1, device=self._device)
            if ran_out_of_gpu_memory(error):
                raise Unfit(TOO_LARGE) from error
            raise Unfit(f"CUDA refused it: {str(error).strip().splitlines()[0]}") from error
        graph.recording = recording

    @contextmanager
    def _capturing(self, recording: torch.cuda.CUDAGraph, pool: Any = None) -> Iterator[None]:
        # The outer block brings the present stream back even if the capture cannot be ended.
        with (
            torch.cuda.stream(torch.cuda.current_stream()),
            torch.cuda.graph(recording, pool, capture_error_mode="thread_local"),
        ):
            yield

    def _check(self, graph: _Graph, trace: Trace, outputs: Outputs) -> None:
        assert graph.trace is not None
        assert graph.recording is not None
        assert graph.outputs is not None
        if place := trace.first_difference(graph.trace):
            raise Unfit(f"its operations differ from one call to the next ({place})")
        if outputs[1] != graph.outputs[1]:
            raise Unfit("it logs a number that is no tensor, and that changes")
        changes = [(t, before, t.clone()) for t, before in trace.overwritten.values()]
        try:
            for tensor, before, _ in reversed(changes):
                tensor.copy_(before)
            graph.recording.replay()
            if not _agree(graph.outputs[0], outputs[0], changes):
                raise Unfit("the graph's result differs from the plain one")
        finally:
            for tensor, _, after in changes:
                tensor.copy_(after)
        graph.checked, graph.trace = True, None

    def _restart_if_changed(self) -> None:
        before, self._python_state = self._python_state, python_state(self._parts())
        if self._graphs and (changed := first_change(before, self._python_state)):
            self.clear()
            self._restarts += 1
            if self._restarts > MOST_RESTARTS:
                self._drop(f"a value in Python keeps changing ({changed})")

    def _drop(self, reason: str) -> None:
        self.enabled, self.dropped_because = False, reason
        self.clear()
        logger.warning(
            "%s cannot run as a graph, as %s. It runs as plain PyTorch, which is slower on a GPU.",
            self._what,
            reason,
        )


def _agree(ours: Tensor, plain: Tensor, changes: Sequence[tuple[Tensor, Tensor, Tensor]]) -> bool:
    """Compares the outputs, and each changed tensor as (the graph's, before, the plain call's)."""
    outliers = total = 0
    for found, before, due in changes:
        found, before, due = found.double(), before.double(), due.double()
        if due.numel():
            allowed = CHANGE_TOLERANCE * float((due - before).nan_to_num(0, 0, 0).abs().max())
            outliers += int((~found.isclose(due, 1e-6, allowed, equal_nan=True)).sum())
            total += due.numel()
    close = ours.allclose(plain, OUTPUT_TOLERANCE, OUTPUT_TOLERANCE, equal_nan=True)
    return close and outliers <= MOST_OUTLIERS * total
