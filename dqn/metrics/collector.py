"""The base class of collectors."""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dqn.metrics.statistics_instance import StatisticsInstance
from dqn.types import State

BaseDir = str | os.PathLike[str] | None
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunInfo:
    name: str  # the name of the run's folder
    experiment: str | None
    settings: dict[str, Any]  # the settings that decide what is learned, by dotted key


class Collector(ABC):
    """Records statistics. Its folder, `<base_dir>/metrics/<name>/`, is the string `_base_dir`."""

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
        """Return what `load_state_dict` needs to come back to now, as plain data and arrays."""
        return {}

    def load_state_dict(self, state: State) -> None:
        """Forget what was written after `state`. An empty state means the start of the run."""

    def _folder(self) -> Path:
        if self._base_dir is None:
            raise ValueError(f"{type(self).__name__} writes files, so it needs a base_dir.")
        folder = Path(self._base_dir)
        if not folder.is_dir():
            folder.mkdir(parents=True, exist_ok=True)
            warn_missing([folder], "It was deleted during the run, and starts again empty.")
        return folder


def warn_missing(paths: Sequence[Path], consequence: str) -> None:
    """Report files of one collector that are gone, in one line however many they are."""
    first, *others = paths
    what = f"{first} and {len(others)} more like it are" if others else f"{first} is"
    logger.warning("%s missing. %s", what, consequence)


def names(given: str | Sequence[str]) -> tuple[str, ...]:
    """A lone string is one name, not a sequence of letters."""
    return (given,) if isinstance(given, str) and given else tuple(given)
