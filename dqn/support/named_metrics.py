"""Lets any part add a named number to the run's metrics."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

Logged = list[tuple[str, Any]]

_sink: ContextVar[Logged | None] = ContextVar("sink", default=None)


def log_metric(name: str, value: Any) -> None:
    """Adds a number, or the mean of an array or tensor, to the frequent statistics.

    Values are averaged over `metrics.frequent_period_steps`. A tensor stays on its device until
    the learner next reads its results. Outside training, as in an evaluation, this does nothing.
    """
    if (sink := _sink.get()) is not None:
        sink.append((name, as_scalar(value)))


def means_by_name(logged: Logged) -> dict[str, Any]:
    """Tensors stay tensors, so this does not wait for their device."""
    values = defaultdict(list)
    for name, value in logged:
        values[name].append(value)
    return {name: sum(found) / len(found) for name, found in values.items()}


def as_scalar(value: Any) -> Any:
    if hasattr(value, "detach"):
        return value.detach().float().mean()
    return float(value.mean() if hasattr(value, "mean") else value)


@contextmanager
def collecting(sink: Logged | None) -> Iterator[None]:
    token = _sink.set(sink)
    try:
        yield
    finally:
        _sink.reset(token)
