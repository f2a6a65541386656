"""Writes the history, `{'iteration_<step>': {name: [values]}}`, to a new pickle at each flush."""

import pickle
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from dqn.metrics.collector import BaseDir, Collector, warn_missing
from dqn.metrics.history import History
from dqn.metrics.statistics_instance import StatisticsInstance
from dqn.support.files import write_bytes
from dqn.types import State


class PickleCollector(Collector):
    def __init__(self, base_dir: BaseDir) -> None:
        super().__init__(base_dir)
        self._flushes = max(self._files(), default=-1) + 1
        self._first_expected = 0  # a pickle that is missing is reported at one resume only
        self._loaded: History | None = None
        self._unflushed = False

    def get_name(self) -> str:
        return "pickle"

    def write(self, statistics: Sequence[StatisticsInstance]) -> None:
        for statistic in statistics:
            if self.check_type(statistic.type):
                value = statistic.value
                plain = value.tolist() if hasattr(value, "tolist") else value
                self._history().extend(statistic.step, statistic.name, [plain])
                self._unflushed = True

    def flush(self) -> None:
        write_bytes(self._path(self._flushes), pickle.dumps(self._history().rows))
        self._flushes += 1
        self._unflushed = False

    def close(self) -> None:
        if self._unflushed:
            self.flush()

    def state_dict(self) -> State:
        return {
            "flushes": self._flushes,
            "first_expected": self._first_expected,
            "history": self._history().pack(),
        }

    def load_state_dict(self, state: State) -> None:
        self._flushes, self._loaded = state.get("flushes", 0), History(state.get("history"))
        self._first_expected = state.get("first_expected", 0)
        files = self._files()
        for number, path in files.items():
            if number >= self._flushes:
                path.unlink()
        expected = range(self._first_expected, self._flushes)
        if missing := [self._path(number) for number in expected if number not in files]:
            warn_missing(missing, "No value is lost: the next pickle holds the whole history.")
            self._first_expected = self._flushes

    def _history(self) -> History:
        """A trainer supplies it from its checkpoint. Used alone, the collector reads its files."""
        if self._loaded is None:
            if files := self._files():
                with files[max(files)].open("rb") as file:
                    self._loaded = History(_PlainDataUnpickler(file).load())
            else:
                self._loaded = History()
        return self._loaded

    def _path(self, number: int) -> Path:
        return self._folder() / f"pickle_{number}.pkl"

    def _files(self) -> dict[int, Path]:
        matches = {p: re.fullmatch(r"pickle_(\d+)\.pkl", p.name) for p in self._folder().iterdir()}
        return {int(match[1]): path for path, match in matches.items() if match}


class _PlainDataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(
            f"An earlier metrics pickle holds {module}.{name}, which is not plain data. "
            "Move it away, or use another base_dir."
        )
