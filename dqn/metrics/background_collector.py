"""Runs a tracker in a thread of its own, so that no service holds up training, a save or a stop."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextvars import copy_context
from queue import SimpleQueue

from dqn.metrics.collector import BaseDir, Collector, RunInfo
from dqn.metrics.optional_collector import OptionalCollector
from dqn.metrics.statistics_instance import StatisticsInstance
from dqn.metrics.trackers import Tracker
from dqn.support.watchdog import is_stopping
from dqn.types import State

FINISH_SECONDS = 15.0
STOP_SECONDS = 4.0
LONGEST_SECONDS = 30.0
TICK_SECONDS = 0.2
MOST_WAITING = 200_000  # calls, which take about 100 MB
logger = logging.getLogger(__name__)


class BackgroundCollector(OptionalCollector):
    def __init__(self, name: str, make: Callable[[BaseDir], Tracker], base_dir: BaseDir) -> None:
        super().__init__(name, make, base_dir)
        self._calls: SimpleQueue[Callable[[Collector], None] | None] = SimpleQueue()
        self._thread: threading.Thread | None = None

    def start(self, run: RunInfo) -> None:
        super().start(run)
        self._state = {"started": True}

    def write(self, statistics: Sequence[StatisticsInstance]) -> None:
        if self._calls.qsize() >= MOST_WAITING:
            self._give_up()
        super().write(list(statistics))

    def state_dict(self) -> State:
        self.flush()  # a resume from this checkpoint will not repeat these
        return self._state

    def load_state_dict(self, state: State) -> None:
        self._state = state
        super()._call(lambda inner: inner.load_state_dict(state))

    def close(self) -> None:
        super().close()
        self._calls.put(None)
        started, idle = time.monotonic(), 0.0
        while self._thread and self._thread.is_alive() and self._inner:
            computed = time.process_time()
            self._thread.join(TICK_SECONDS)
            # Making a local store is work, and not waiting for a server.
            idle += TICK_SECONDS * (time.process_time() - computed < 0.05 * TICK_SECONDS)
            patience = STOP_SECONDS if is_stopping() else FINISH_SECONDS
            if idle > patience or time.monotonic() - started > LONGEST_SECONDS:
                self._give_up()

    def _call(self, action: Callable[[Collector], None]) -> None:
        if self._inner:
            self._calls.put(action)
            if not self._thread:
                self._thread = threading.Thread(target=copy_context().run, args=[self._work])
                self._thread.daemon = True
                self._thread.start()

    def _work(self) -> None:
        while action := self._calls.get():
            super()._call(action)

    def _give_up(self) -> None:
        tracker, self._inner = self._inner, None
        if isinstance(tracker, Tracker):
            tracker.abandon()
            logger.warning(
                "The %s collector gets no answer in time, and is off until the next resume. It "
                "lacks the latest values, which the other collectors have.",
                self._name,
            )
