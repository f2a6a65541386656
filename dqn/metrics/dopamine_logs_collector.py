"""Writes `logs/log_<iteration>` for Dopamine's `colab.utils`. Each file holds the whole history."""

import copy
import pickle
import re
from collections.abc import Sequence
from pathlib import Path

from dqn.metrics.collector import BaseDir, Collector, warn_missing
from dqn.metrics.history import History, row_key
from dqn.metrics.statistics_instance import StatisticsInstance
from dqn.support.files import write_bytes
from dqn.types import State

KEPT_FILES = 4
EPISODE_KEYS = [
    f"{phase}_episode_{what}" for phase in ("train", "eval") for what in ("lengths", "returns")
]
ITERATION_KEYS = {
    "Train/AverageReturns": "train_average_return",
    "Train/AverageStepsPerSecond": "train_average_steps_per_second",
    "Eval/AverageReturns": "eval_average_return",
}


class DopamineLogsCollector(Collector):
    """Holds back the episodes, which are statistics of the type `game`, until an iteration ends."""

    def __init__(self, base_dir: BaseDir) -> None:
        super().__init__(None)
        if base_dir is None:
            raise ValueError("DopamineLogsCollector writes files, so it needs a base_dir.")
        self._logs = Path(base_dir, "logs")  # Dopamine's loader looks here
        self._logs.mkdir(parents=True, exist_ok=True)
        self._history = History()
        self._episodes: dict[str, list[float]] = {}

    def get_name(self) -> str:
        return "dopamine_logs"

    def write(self, statistics: Sequence[StatisticsInstance]) -> None:
        for statistic in statistics:
            if statistic.type == "game":
                self._episodes.setdefault(statistic.name, []).append(statistic.value)
            elif key := ITERATION_KEYS.get(statistic.name):
                if row_key(statistic.step) not in self._history.rows:
                    for name in (*EPISODE_KEYS, *ITERATION_KEYS.values()):
                        self._history.extend(statistic.step, name, self._episodes.pop(name, []))
                self._history.extend(statistic.step, key, [float(statistic.value)])

    def flush(self) -> None:
        self._logs.mkdir(exist_ok=True)
        kept = self._kept()
        if kept:
            self._write_log(kept[-1])
            self._remove_all_but(kept)

    def state_dict(self) -> State:
        return {"history": self._history.pack(), "games": copy.deepcopy(self._episodes)}

    def load_state_dict(self, state: State) -> None:
        self._history = History(state.get("history"))
        self._episodes = copy.deepcopy(state.get("games", {}))
        kept, files = self._kept(), self._files()
        # Iterations after the checkpoint may have pushed out older files, which is no loss.
        pushed_out = max(files, default=-1) - KEPT_FILES
        if missing := [self._path(n) for n in kept if n not in files and n > pushed_out]:
            warn_missing(missing, "No value is lost: the checkpoint restores these logs.")
        for iteration in kept:
            self._write_log(iteration)
        self._remove_all_but(kept)

    def _kept(self) -> list[int]:
        """The iterations whose files stay on disk, oldest first."""
        if not (rows := self._history.rows):
            return []
        newest = _iteration_of(next(reversed(rows)))
        return [n for n in range(newest - KEPT_FILES + 1, newest + 1) if row_key(n) in rows]

    def _write_log(self, iteration: int) -> None:
        rows = {k: row for k, row in self._history.rows.items() if _iteration_of(k) <= iteration}
        write_bytes(self._path(iteration), pickle.dumps(rows))

    def _remove_all_but(self, iterations: Sequence[int]) -> None:
        for iteration, path in self._files().items():
            if iteration not in iterations:
                path.unlink()

    def _path(self, iteration: int) -> Path:
        return self._logs / f"log_{iteration}"

    def _files(self) -> dict[int, Path]:
        matches = {path: re.fullmatch(r"log_(\d+)", path.name) for path in self._logs.iterdir()}
        return {int(match[1]): path for path, match in matches.items() if match}


def _iteration_of(key: str) -> int:
    return int(key.removeprefix("iteration_"))
