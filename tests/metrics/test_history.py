"""The collectors' histories in a checkpoint: exact, cheap to save, and readable from a release."""

import gzip
import json
import pickle
import tarfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from safetensors import safe_open

from dqn.metrics import CollectorDispatcher, StatisticsInstance
from dqn.metrics.dopamine_logs_collector import DopamineLogsCollector
from dqn.metrics.history import History
from dqn.runs import archive
from dqn.runs.checkpoint import CheckpointStore

from running import CARTPOLE, ROOT, assert_same_run, checkpoint_state, run

WITH_HISTORY = ["pickle", "dopamine_logs"]


def iterate(dispatcher, iteration):
    """The agent steps overlap the iterations' numbers, so later writes change earlier rows."""
    for step in range(iteration, iteration + 50):
        dispatcher.write([StatisticsInstance("Loss", np.float32(step / 7), step)])
        dispatcher.write([StatisticsInstance("train_episode_returns", step / 3, step, "game")])
    dispatcher.write([StatisticsInstance("Train/AverageReturns", float("inf"), iteration)])
    dispatcher.flush()


def pickles(folder):
    paths = [*Path(folder).glob("metrics/pickle/*"), *Path(folder).glob("logs/*")]
    return {path.name: list(pickle.loads(path.read_bytes()).items()) for path in paths}


def test_a_save_encodes_only_what_is_new():
    dispatcher, encoded = CollectorDispatcher(".", WITH_HISTORY), []
    for iteration in range(0, 2000, 100):
        iterate(dispatcher, iteration)
        with mock.patch.object(gzip, "compress", wraps=gzip.compress) as compress:
            state = dispatcher.state_dict()
        encoded.append(sum(len(call.args[0]) for call in compress.call_args_list))
    assert 0 < encoded[-1] < 1.2 * encoded[0]
    assert len(json.dumps(state, default=lambda array: "an array")) < 200


def test_a_restored_history_gives_the_same_files():
    unbroken, store = CollectorDispatcher("unbroken", WITH_HISTORY), CheckpointStore(Path("saved"))
    store.save({}, {})
    for iteration in range(7):
        iterate(unbroken, iteration)
        resumed = CollectorDispatcher("resumed", WITH_HISTORY)
        resumed.load_state_dict(store.newest_usable().state)
        iterate(resumed, iteration)
        store.save(resumed.state_dict(), {})
        iterate(resumed, iteration + 1)  # a crash loses this one
    resumed.load_state_dict(store.newest_usable().state)
    assert pickles("resumed") == pickles("unbroken")
    assert len(pickles("resumed")) == 7 + 4


def test_a_run_with_every_statistic_in_its_pickles_resumes_exactly():
    everything = [*CARTPOLE, "metrics.frequent_allowlist=[]", "runner.total_steps=400"]
    run(*everything, "run_dir=unbroken")
    run(*everything, "run_dir=run", "runner.total_steps=200")
    run("resume=run", "runner.total_steps=400")
    assert_same_run("run", "unbroken")
    assert "Loss" in dict(pickles("run")["pickle_1.pkl"])["iteration_150"]


def test_the_first_releases_histories_load_whole():
    with tarfile.open(ROOT / "tests/released/0.1.0/stored.tar.xz") as stored:
        stored.extractall(filter="data")
    compared = 0
    for path in Path("outputs").glob("*/*/checkpoints"):
        with safe_open(max(path.glob("state-*")), "numpy") as file:
            header = json.loads(file.metadata()["dqn"].partition(" ")[2])
        assert header["version"] == 1
        before = header["content"]["state"]["reporter"]["collectors"]
        now = checkpoint_state(path.parent)["reporter"]["collectors"]
        for name in WITH_HISTORY:
            if before.get(name, {}).get("history"):
                assert isinstance(now[name]["history"], np.ndarray)
                assert History(now[name]["history"]).rows == before[name]["history"]
                compared += 1
    assert compared >= 4


@pytest.mark.parametrize("name", ["dopamine_logs", "a_subclass_under_another_name"])
def test_a_history_of_version_1_goes_on_under_any_name(name):
    old = {"history": {"iteration_0": {"train_average_return": [1.0]}}, "games": {}}
    content = {"state": {"reporter": {"collectors": {name: old}}}}
    archive.MIGRATIONS["checkpoint"][0](content)
    dispatcher = CollectorDispatcher(".", [name], {name: DopamineLogsCollector})
    dispatcher.load_state_dict(content["state"]["reporter"]["collectors"])
    iterate(dispatcher, 1)
    rows = History(dispatcher.state_dict()[name]["history"]).rows
    assert [row["train_average_return"] for row in rows.values()] == [[1.0], [float("inf")]]
