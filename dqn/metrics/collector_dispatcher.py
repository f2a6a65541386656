"""Hands statistics to several collectors."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from dqn.errors import ConfigError, suggest
from dqn.metrics.background_collector import BackgroundCollector
from dqn.metrics.collector import BaseDir, Collector, RunInfo, names, warn_missing
from dqn.metrics.console_collector import ConsoleCollector
from dqn.metrics.dopamine_logs_collector import DopamineLogsCollector
from dqn.metrics.optional_collector import OptionalCollector
from dqn.metrics.pickle_collector import PickleCollector
from dqn.metrics.statistics_instance import StatisticsInstance
from dqn.metrics.tensorboard_collector import TensorboardCollector
from dqn.metrics.trackers import MlflowCollector, WandbCollector
from dqn.support.watchdog import waiting_for
from dqn.types import State

CollectorConstructor = Callable[[BaseDir], Collector]

AVAILABLE_COLLECTORS: dict[str, CollectorConstructor] = {
    "console": ConsoleCollector,
    "pickle": PickleCollector,
    "tensorboard": TensorboardCollector,
    "dopamine_logs": partial(OptionalCollector, "dopamine_logs", DopamineLogsCollector),
    "mlflow": partial(BackgroundCollector, "mlflow", MlflowCollector),
    "wandb": partial(BackgroundCollector, "wandb", WandbCollector),
}

# These name each missing file themselves. For the others, the dispatcher names a missing folder.
REPORT_MISSING_FILES = (ConsoleCollector, PickleCollector, TensorboardCollector, OptionalCollector)


def add_collector(name: str, constructor: CollectorConstructor) -> None:
    AVAILABLE_COLLECTORS[name] = constructor


def check_names(given: Iterable[str], known: Iterable[str], where: str) -> None:
    known = sorted(set(known))
    for name in given:
        if name not in known:
            raise ConfigError(
                f"{where}: there is no collector named {name!r}.{suggest(name, known)} "
                f"The collectors are: {', '.join(known)}."
            )


class CollectorDispatcher:
    def __init__(
        self,
        base_dir: BaseDir,
        collectors: str | Sequence[str] = ("console", "pickle", "tensorboard"),
        custom: Mapping[str, CollectorConstructor] | None = None,
    ) -> None:
        """`custom` adds to `AVAILABLE_COLLECTORS` for this dispatcher alone."""
        available = {**AVAILABLE_COLLECTORS, **(custom or {})}
        check_names(names(collectors), available, "collectors")
        folder = None if base_dir is None else os.fspath(base_dir)
        self._collectors: dict[str, Collector] = {}
        self._new_folders: dict[str, list[Path]] = {}
        for name in names(collectors):
            before = _collector_folders(folder)
            self._collectors[name] = available[name](folder)
            self._new_folders[name] = sorted(_collector_folders(folder) - before)
        self._known = {*available, *(c.get_name() for c in self._collectors.values())}
        self._loaded_state: State = {}
        self._unflushed: set[str] = set()

    def start(self, run: RunInfo) -> None:
        for name, collector in self._collectors.items():
            if isinstance(collector, Collector):  # Dopamine's collectors have no such hook
                self._call(name, collector.start, run)

    def write(
        self,
        statistics: Sequence[StatisticsInstance],
        collector_allowlist: str | Sequence[str] = (),
    ) -> None:
        """An empty allowlist means every collector."""
        allowed = names(collector_allowlist)
        check_names(allowed, self._known, "collector_allowlist")
        for name, collector in self._collectors.items():
            if not allowed or name in allowed or collector.get_name() in allowed:
                self._call(name, collector.write, statistics)
                self._unflushed.add(name)

    def flush(self) -> None:
        for name, collector in self._collectors.items():
            self._call(name, collector.flush)
        self._unflushed.clear()

    def cut_short(self, status: str) -> None:
        for name, collector in self._collectors.items():
            if isinstance(collector, Collector):
                self._call(name, collector.cut_short, status)

    def close(self) -> None:
        """Flush what is unflushed and close every collector, even if one of them fails."""
        with ExitStack() as stack:
            for name, collector in self._collectors.items():
                stack.callback(self._call, name, collector.close)
                if name in self._unflushed:
                    stack.callback(self._call, name, collector.flush)
            self._unflushed.clear()

    def state_dict(self) -> State:
        """A collector that is switched off keeps its state, in case it is switched on again."""
        return self._loaded_state | {
            name: self._call(name, collector.state_dict)
            for name, collector in self._collectors.items()
            if hasattr(collector, "state_dict")  # Dopamine's collectors have no state
        }

    def load_state_dict(self, state: State) -> None:
        self._loaded_state = state
        for name, collector in self._collectors.items():
            lost = self._new_folders.pop(name, []) if name in state else []
            if lost and not isinstance(collector, REPORT_MISSING_FILES):
                warn_missing(lost, f"The {name} collector goes on without its earlier files.")
            if hasattr(collector, "load_state_dict"):
                try:
                    collector.load_state_dict(state.get(name, {}))
                except FileNotFoundError as error:  # a user's collector may count on its files
                    path = Path(error.filename or f"A file of the {name} collector")
                    warn_missing([path], f"The {name} collector could not restore its state.")

    def _call(self, name: str, method: Callable[..., Any], *arguments: Any) -> Any:
        """A user's collector may talk to a service too, and must not outlast a stop signal."""
        if type(self._collectors[name]).__module__.startswith("dqn."):
            return method(*arguments)
        with waiting_for(f"The collector {name}"):
            return method(*arguments)


def _collector_folders(base_dir: str | None) -> set[Path]:
    return set() if base_dir is None else set(Path(base_dir).glob("metrics/*"))
