"""Turns a collector's failure into a warning, so that no run ends because a service is down."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from dqn.errors import explain
from dqn.metrics.collector import BaseDir, Collector, RunInfo
from dqn.metrics.statistics_instance import StatisticsInstance
from dqn.types import State

logger = logging.getLogger(__name__)


class OptionalCollector(Collector):
    def __init__(self, name: str, make: Callable[[BaseDir], Collector], base_dir: BaseDir) -> None:
        super().__init__(None)
        self._name = name
        self._state: State = {}
        self._inner: Collector | None = None
        with self._warning_on_failure():
            self._inner = make(base_dir)

    def get_name(self) -> str:
        return self._name

    def start(self, run: RunInfo) -> None:
        self._call(lambda inner: inner.start(run))

    def write(self, statistics: Sequence[StatisticsInstance]) -> None:
        self._call(lambda inner: inner.write(statistics))

    def flush(self) -> None:
        self._call(lambda inner: inner.flush())

    def cut_short(self, status: str) -> None:
        self._call(lambda inner: inner.cut_short(status))

    def close(self) -> None:
        self._call(lambda inner: inner.close())

    def state_dict(self) -> State:
        """After a failure, this returns the last state from before it."""
        if self._inner:
            with self._warning_on_failure():
                self._state = self._inner.state_dict()
        return self._state

    def load_state_dict(self, state: State) -> None:
        self._state = state
        self._call(lambda inner: inner.load_state_dict(state))

    def _call(self, action: Callable[[Collector], None]) -> None:
        if inner := self._inner:
            with self._warning_on_failure():
                action(inner)

    @contextmanager
    def _warning_on_failure(self) -> Iterator[None]:
        before = self._inner
        try:
            yield
        except Exception as error:
            if self._inner is not before:  # it was switched off meanwhile, with a warning
                return
            logger.warning(
                "The %s collector failed, and is off until the next resume. Training goes on. %s",
                self._name,
                explain(error),
            )
            broken, self._inner = self._inner, None
            if broken:
                with suppress(Exception):
                    broken.close()
