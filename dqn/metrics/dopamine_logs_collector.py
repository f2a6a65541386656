"""`logs/log_<iteration>`, as Dopamine's `colab.utils` reads them: each holds the whole history."""

import copy
import pickle
import re
from collections.abc import Sequence
from pathlib import Path

from dqn.metrics.collector import BaseDir, Collector
from dqn.metrics.statistics_instance import StatisticsInstance
from dqn.support.files import write_bytes
from dqn.types import State

KEPT_FILES = 4
GAME_KEYS = [f"{p}_episode_{what}" for p in ("train", "eval") for what in ("lengths", "returns")]
ITERATION_KEYS = {
    "Train/AverageReturns": "train_average_return",
    "Train/AverageStepsPerSecond": "train_average_steps_per_second",
    "Eval/AverageReturns": "eval_average_return",
}


class DopamineLogsCollector(Collector):
    """Statistics of the type `game` gather until an iteration's own statistics say its number."""

    def __init__(self, base_dir: BaseDir) -> None:
        super().__init__(None)
        if base_dir is None:
            raise ValueError("DopamineLogsCollector writes files, so it needs a base_dir.")
        self._logs = Path(base_dir, "logs")  # the loader looks here
        self._logs.mkdir(parents=True, exist_ok=True)
        self._history: dict[str, dict[str, list[float]]] = {}
        self._games: dict[str, list[float]] = {}

    def get_name(self) -> str:
        return "dopamine_logs"

    def write(self, statistics: Sequence[StatisticsInstance]) -> None:
        for statistic in statistics:
            if statistic.type == "game":
                self._games.setdefault(statistic.name, []).append(statistic.value)
            elif key := ITERATION_KEYS.get(statistic.name):
                name = f"iteration_{statistic.step}"
                if name not in self._history:
                    keys = (*GAME_KEYS, *ITERATION_KEYS.values())
                    self._history[name] = {key: self._games.pop(key, []) for key in keys}
                self._history[name][key].append(float(statistic.value))

    def flush(self) -> None:
        if self._history:
            newest = int(next(reversed(self._history)).removeprefix("iteration_"))
            write_bytes(self._logs / f"log_{newest}", pickle.dumps(self._history))
            self._keep(range(newest - KEPT_FILES + 1, newest + 1))

    def state_dict(self) -> State:
        return copy.deepcopy({"history": self._history, "games": self._games})

    def load_state_dict(self, state: State) -> None:
        state = copy.deepcopy(state)
        self._history, self._games = state.get("history", {}), state.get("games", {})
        self.flush() if self._history else self._keep(range(0))

    def _keep(self, iterations: range) -> None:
        for path in self._logs.iterdir():
            if (match := re.fullmatch(r"log_(\d+)", path.name)) and int(match[1]) not in iterations:
                path.unlink()
