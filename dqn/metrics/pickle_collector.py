"""The whole history, as `{'iteration_<step>': {name: [values]}}`, in a new pickle at each flush."""

import copy
import pickle
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from dqn.metrics.collector import BaseDir, Collector
from dqn.metrics.statistics_instance import StatisticsInstance
from dqn.support.files import write_bytes
from dqn.types import State

History = dict[str, dict[str, list[Any]]]


class PickleCollector(Collector):
    def __init__(self, base_dir: BaseDir) -> None:
        super().__init__(base_dir)
        self._flushes = max(self._files(), default=-1) + 1
        self._loaded: History | None = None
        self._unflushed = False

    def get_name(self) -> str:
        return "pickle"

    def write(self, statistics: Sequence[StatisticsInstance]) -> None:
        for statistic in statistics:
            if self.check_type(statistic.type):
                value = statistic.value
                iteration = self._history().setdefault(f"iteration_{statistic.step}", {})
                plain = value.tolist() if hasattr(value, "tolist") else value
                iteration.setdefault(statistic.name, []).append(plain)
                self._unflushed = True

    def flush(self) -> None:
        write_bytes(self._folder() / f"pickle_{self._flushes}.pkl", pickle.dumps(self._history()))
        self._flushes += 1
        self._unflushed = False

    def close(self) -> None:
        if self._unflushed:
            self.flush()

    def state_dict(self) -> State:
        return {"flushes": self._flushes, "history": copy.deepcopy(self._history())}

    def load_state_dict(self, state: State) -> None:
        self._flushes, self._loaded = state.get("flushes", 0), state.get("history", {})
        for number, path in self._files().items():
            if number >= self._flushes:
                path.unlink()

    def _history(self) -> History:
        """A trainer supplies it from its checkpoint. Used alone, the collector reads its files."""
        if self._loaded is None:
            self._loaded = {}
            if files := self._files():
                with files[max(files)].open("rb") as file:
                    self._loaded = _PlainDataUnpickler(file).load()
        return self._loaded

    def _files(self) -> dict[int, Path]:
        matches = {p: re.fullmatch(r"pickle_(\d+)\.pkl", p.name) for p in self._folder().iterdir()}
        return {int(match[1]): path for path, match in matches.items() if match}


class _PlainDataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(
            f"An earlier metrics pickle holds {module}.{name}, which is not plain data. "
            "Move it away, or use another base_dir."
        )
