"""The base class of collectors."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dqn.metrics.statistics_instance import StatisticsInstance
from dqn.types import State

BaseDir = str | os.PathLike[str] | None


@dataclass(frozen=True)
class RunInfo:
    name: str  # of the run's folder
    experiment: str | None
    settings: dict[str, Any]  # those that decide what is learned, by dotted key


class Collector(ABC):
    """Makes `<base_dir>/metrics/<name>/`, and keeps it as the string `_base_dir`."""

    def __init__(self, base_dir: BaseDir, extra_supported_types: Sequence[str] = ()) -> None:
        self._supported_types = ["scalar", *names(extra_supported_types)]
        self._base_dir: str | None = None
        if base_dir is not None:
            self._base_dir = os.path.join(base_dir, "metrics", self.get_name())
            os.makedirs(self._base_dir, exist_ok=True)

    @abstractmethod
    def get_name(self) -> str: ...

    @abstractmethod
    def write(self, statistics: Sequence[StatisticsInstance]) -> None: ...

    def check_type(self, data_type: str) -> bool:
        return data_type in self._supported_types

    def start(self, run: RunInfo) -> None:
        """Called before this process's first statistic, and after any `load_state_dict`."""

    def flush(self) -> None:
        """Called at the end of each iteration."""

    def cut_short(self, status: str) -> None:
        """Called before `close` if the run is `interrupted` or `failed`."""

    def close(self) -> None:
        """Called once, when the process is done with the run."""

    def state_dict(self) -> State:
        """Plain data for a checkpoint: what `load_state_dict` needs to return to this moment."""
        return {}

    def load_state_dict(self, state: State) -> None:
        """Forget what was written after `state`. An empty one stands for the start of the run."""

    def _folder(self) -> Path:
        if self._base_dir is None:
            raise ValueError(f"{type(self).__name__} writes files, so it needs a base_dir.")
        return Path(self._base_dir)


def names(given: str | Sequence[str]) -> tuple[str, ...]:
    """A lone string is one name, not a sequence of letters."""
    return (given,) if isinstance(given, str) and given else tuple(given)
