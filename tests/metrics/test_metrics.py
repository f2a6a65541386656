import logging
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

from dqn.metrics import collector, collector_dispatcher
from dqn.metrics.collector_dispatcher import CollectorDispatcher
from dqn.metrics.console_collector import ConsoleCollector
from dqn.metrics.pickle_collector import PickleCollector
from dqn.metrics.statistics_instance import StatisticsInstance
from dqn.metrics.tensorboard_collector import TensorboardCollector

from running import CARTPOLE, episodes, run, scalars


class Listener(collector.Collector):
    def __init__(self, base_dir, prefix=""):
        super().__init__(base_dir, extra_supported_types=["text"])
        self.prefix = prefix

    def get_name(self):
        return "listener"

    def write(self, statistics):
        with open(os.path.join(self._base_dir, "heard"), "a") as file:
            file.writelines(
                f"{self.prefix}{s.name}\n" for s in statistics if self.check_type(s.type)
            )


def pickled(number, folder="."):
    return pickle.loads(Path(folder, f"metrics/pickle/pickle_{number}.pkl").read_bytes())


def test_dopamines_files_and_formats(tmp_path, caplog):
    dispatcher = CollectorDispatcher(tmp_path)
    with caplog.at_level(logging.INFO):
        dispatcher.write([StatisticsInstance("a", 1, 0), StatisticsInstance("b", "x", 0, "text")])
    dispatcher.flush()
    dispatcher.write([StatisticsInstance("a", 2.5, 1), StatisticsInstance("a", 3, step=1)])
    dispatcher.close()
    lines = ["[Iteration 0]: a = 1", "[Iteration 1]: a = 2.5", "[Iteration 1]: a = 3"]
    assert Path("metrics/console/console.log").read_text().splitlines() == lines
    assert lines[0] in caplog.messages
    assert pickled(0) == {"iteration_0": {"a": [1]}}
    assert pickled(1) == {"iteration_0": {"a": [1]}, "iteration_1": {"a": [2.5, 3]}}
    assert len(os.listdir("metrics/pickle")) == 2
    assert scalars(".") == {"a": [(0, 1), (1, 2.5), (1, 3)]}


def test_a_restart_goes_on():
    for step in range(2):
        dispatcher = CollectorDispatcher(".")
        dispatcher.write([StatisticsInstance("a", np.float32(step), step)])
        dispatcher.close()
    assert pickled(1) == {"iteration_0": {"a": [0]}, "iteration_1": {"a": [1]}}
    assert len(Path("metrics/console/console.log").read_text().splitlines()) == 2
    assert scalars(".") == {"a": [(0, 0), (1, 1)]}


def test_no_base_dir():
    for console in (ConsoleCollector(None), ConsoleCollector("quiet", save_to_file=False)):
        console.write([StatisticsInstance("a", 1, 0)])
    assert not [path for path in Path().rglob("*") if path.is_file()]
    for kind in (PickleCollector, TensorboardCollector):
        with pytest.raises(ValueError, match="base_dir"):
            kind(None)


def test_allowlists_take_exact_known_names(monkeypatch):
    registry = dict(collector_dispatcher.AVAILABLE_COLLECTORS)
    monkeypatch.setattr(collector_dispatcher, "AVAILABLE_COLLECTORS", registry)
    collector_dispatcher.add_collector("listener", Listener)
    collector_dispatcher.add_collector("listener_two", Listener)
    dispatcher = CollectorDispatcher(".", ["listener"])
    allowlists = {"all": (), "one": "listener", "longer": "listener_two", "off": ["pickle"]}
    for name, allowlist in allowlists.items():
        dispatcher.write([StatisticsInstance(name, "x", 0, "text")], collector_allowlist=allowlist)
    assert Path("metrics/listener/heard").read_text().split() == ["all", "one"]
    with pytest.raises(
        ValueError, match=r"Did you mean pickle\?.*console, dopamine_logs, listener"
    ):
        dispatcher.write([], ["pikle"])
    with pytest.raises(ValueError, match=r"console, dopamine_logs, listener"):
        CollectorDispatcher(".", ["neptune"])


def test_a_run_sends_frequent_statistics_to_tensorboard_alone():
    custom = "+metrics.custom.mine={_target_:test_metrics.Listener,prefix:my_}"
    run(*CARTPOLE, custom, "run_dir=run")
    iteration = {
        *("Train/NumEpisodes", "Train/AverageReturns", "Train/AverageStepsPerSecond"),
        *("Eval/NumEpisodes", "Eval/AverageReturns"),
    }
    frequent = {
        *("Loss", "Learner/QValue", "Learner/TDError", "Learner/GradientNorm", "Episode/Score"),
        *("Exploration/Epsilon", "Replay/Fill", "Speed/StepsPerSecond", "Time/Learning"),
    }
    history, curves = pickled(2, "run"), scalars("run")
    assert [set(history[f"iteration_{i}"]) for i in range(3)] == [iteration] * 3
    assert iteration | frequent <= curves.keys()
    assert "Loss" not in Path("run/metrics/console/console.log").read_text()
    heard = Path("run/metrics/listener/heard").read_text().split()
    assert set(heard) == {f"my_{name}" for name in iteration}

    scores = [(int(r["step"]), float(r["score"])) for r in episodes("run") if r["phase"] == "train"]
    assert curves["Episode/Score"] == scores
    second = [score for step, score in scores if 200 < step <= 400]
    assert history["iteration_1"]["Train/AverageReturns"] == [pytest.approx(np.mean(second))]


def test_the_config_sets_collectors_and_allowlist():
    chosen = ["metrics.collectors=[console]", "metrics.frequent_allowlist=[console,tensorboard]"]
    run(*CARTPOLE, *chosen, "run_dir=run")
    assert os.listdir("run/metrics") == ["console"]
    assert "[Iteration 150]: Loss = " in Path("run/metrics/console/console.log").read_text()
