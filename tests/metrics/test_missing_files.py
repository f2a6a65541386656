"""A run goes on when its metrics have been deleted, and says what is gone."""

import contextlib
import os
import pickle
import re
import shutil
from pathlib import Path

import pytest

from dqn.metrics import Collector, CollectorDispatcher, RunInfo, StatisticsInstance
from dqn.metrics.trackers import MlflowCollector

from running import CARTPOLE, episodes, run, same_arrays, scalars, weights

BUILT_IN = ["console", "pickle", "tensorboard", "dopamine_logs"]
RUN = [*CARTPOLE, f"metrics.collectors=[{','.join(BUILT_IN)}]", "runner.iteration_steps=100"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("trained")):
        run(*RUN, "run_dir=unbroken", "runner.total_steps=300")
        run(*RUN, "run_dir=run", "runner.total_steps=200")
    return folder


def delete(pattern):
    (path,) = Path("run").glob(pattern)
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def returns(path, key):
    return [row[key] for row in pickle.loads(Path(path).read_bytes()).values()]


@pytest.mark.parametrize(
    ("deleted", "named"),
    [
        ("metrics", ["console.log", "pickle_0.pkl and 1 more", "events.out.tfevents"]),
        ("metrics/console/console.log", ["console.log"]),
        ("metrics/pickle/pickle_1.pkl", ["pickle_1.pkl is"]),
        ("metrics/tensorboard/events*", ["events.out.tfevents"]),
        ("logs", ["log_0 and 1 more"]),
        ("logs/log_0", ["log_0 is"]),
    ],
)
def test_a_resume_names_what_was_deleted_and_learns_the_same(deleted, named, trained, capsys):
    shutil.copytree(trained, ".", dirs_exist_ok=True)
    delete(deleted)
    capsys.readouterr()
    assert run("resume=run", "runner.total_steps=300")["exact"]
    warnings = re.findall(r"Warning: .*", capsys.readouterr().out)
    assert len(warnings) == len(named)
    for warning, name in zip(warnings, named, strict=True):
        assert re.search(f"{name}.* missing", warning)

    assert same_arrays(weights("run"), weights("unbroken"))
    assert episodes("run") == episodes("unbroken")
    assert scalars("run")["Loss"][-1] == scalars("unbroken")["Loss"][-1]
    assert sorted(os.listdir("run/logs")) == ["log_0", "log_1", "log_2"]
    for path, key in [
        ("metrics/pickle/pickle_2.pkl", "Eval/AverageReturns"),
        ("logs/log_0", "train_episode_returns"),
        ("logs/log_2", "train_episode_returns"),
    ]:
        assert returns(f"run/{path}", key) == returns(f"unbroken/{path}", key)

    run("resume=run", "runner.total_steps=302")
    assert "Warning" not in capsys.readouterr().out


def write(dispatcher, step):
    dispatcher.write([StatisticsInstance("Train/AverageReturns", 1.0, step)])
    dispatcher.flush()
    return dispatcher.state_dict()


def test_files_that_were_cut_short_are_named(caplog):
    state = write(CollectorDispatcher(".", BUILT_IN), 0)
    for path in (Path("metrics/console/console.log"), *Path("metrics/tensorboard").iterdir()):
        os.truncate(path, 10)
    CollectorDispatcher(".", BUILT_IN).load_state_dict(state)
    assert re.search(r"console.log has lost.*\n.*tfevents\S+ has lost", caplog.text)


def test_folders_that_are_deleted_during_a_run_come_back(caplog):
    dispatcher = CollectorDispatcher("run", BUILT_IN)
    write(dispatcher, 0)
    delete("metrics")
    delete("logs")
    dispatcher.state_dict()
    write(dispatcher, 1)
    assert caplog.text.count("deleted during the run") == 3
    assert scalars("run") == {"Train/AverageReturns": [(1, 1.0)]}
    assert returns("run/metrics/pickle/pickle_1.pkl", "Train/AverageReturns") == [[1.0]] * 2
    assert returns("run/logs/log_1", "train_average_return") == [[1.0]] * 2


class Tally(Collector):
    """A user's collector that counts on its file."""

    def get_name(self):
        return "tally"

    def write(self, statistics):
        with open(os.path.join(self._base_dir, "marks"), "a") as file:
            file.write("|")

    def state_dict(self):
        return {"length": os.path.getsize(os.path.join(self._base_dir, "marks"))}

    def load_state_dict(self, state):
        os.truncate(os.path.join(self._base_dir, "marks"), state["length"])


def test_a_users_collector_and_a_tracker_go_on_without_their_folders(caplog, monkeypatch):
    monkeypatch.setattr(MlflowCollector, "_connect", lambda _, run, known: known or run.name)
    monkeypatch.setattr(MlflowCollector, "_send", lambda *_: None)
    monkeypatch.setattr(MlflowCollector, "_disconnect", lambda _: None)

    def started(name, state=None):
        dispatcher = CollectorDispatcher("run", ["tally", "mlflow"], {"tally": Tally})
        if state:
            dispatcher.load_state_dict(state)
        dispatcher.start(RunInfo(name, None, {}))
        with contextlib.closing(dispatcher):
            return write(dispatcher, 0)

    state = started("first", started("first"))
    assert not caplog.messages
    delete("metrics")
    assert started("second", state)["tally"] == {"length": 1}
    missing = [message.partition(" is missing")[0] for message in caplog.messages]
    assert missing == [
        f"run/metrics/{name}" for name in ("tally", "tally/marks", "mlflow/run.json")
    ]
    assert '"id": "second"' in Path("run/metrics/mlflow/run.json").read_text()
