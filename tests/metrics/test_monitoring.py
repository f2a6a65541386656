"""TensorBoard's HParams, and the optional collectors."""

import json
import pickle
import shutil
import signal
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.plugins.hparams import metadata

from dqn.metrics.trackers import MlflowCollector
from dqn.support.signals import Interrupted

from running import CARTPOLE, episodes, run, scalars, signal_at, summary


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    for name, value in {
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_CACHE_DIR": tmp_path / "wandb",
        "WANDB_CONFIG_DIR": tmp_path / "wandb",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db",
    }.items():
        monkeypatch.setenv(name, str(value))


def crash_and_resume(collector):
    """The resume repeats steps 200 to 300, which the collector has had already."""
    with signal_at(300, signal.SIGTERM), pytest.raises(Interrupted):
        run(*CARTPOLE, "run_dir=run", "name=tried", f"metrics.collectors=[tensorboard,{collector}]")
    max(Path("run/checkpoints").glob("state-*")).unlink()
    run("resume=run")
    assert "collector failed" not in Path("run/train.log").read_text()
    assert summary("run")["provenance"]["restarts"][0]["step"] == 200


def assert_same_curves(found):
    expected = scalars("run")
    for tag in ("Loss", "Episode/Score", "Eval/AverageReturns"):
        assert [step for step, _ in found[tag]] == [step for step, _ in expected[tag]]
        assert [v for _, v in found[tag]] == pytest.approx([v for _, v in expected[tag]])


def test_tensorboard_has_one_run_for_each_job_with_its_settings():
    run(*CARTPOLE, "name=a", "runner.total_steps=200")
    run(*CARTPOLE, "name=a")
    run(*CARTPOLE, "name=a", "runner.total_steps=200", "seed=1")
    events = EventMultiplexer().AddRunsFromDirectory("outputs/a")
    events.Reload()
    contents = events.PluginRunToTagToContent("hparams")
    assert len(events.Runs()) == len(contents) == 2
    for seed, (name, tags) in enumerate(sorted(contents.items())):
        assert name.startswith(f"CartPole_v1-dqn-seed{seed}-")
        start = metadata.parse_session_start_info_plugin_data(tags[metadata.SESSION_START_INFO_TAG])
        assert start.hparams["seed"].number_value == seed
        assert start.hparams["agent.batch_size"].number_value == 8
        assert start.hparams["agent"].string_value == "dqn"


def test_the_tensorboard_command_starts():
    command = [sys.executable, "-m", "tensorboard.main", "--version"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr


def test_mlflow_goes_on_in_the_same_run_of_its_default_store(monkeypatch):
    from mlflow import MlflowClient

    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    crash_and_resume("mlflow")
    client = MlflowClient(f"sqlite:///{Path('mlflow.db').absolute()}")
    (only,) = client.search_runs([client.get_experiment_by_name("tried").experiment_id])
    assert (only.info.status, only.data.params["agent.batch_size"]) == ("FINISHED", "8")
    histories = {tag: client.get_metric_history(only.info.run_id, tag) for tag in only.data.metrics}
    assert_same_curves({tag: sorted((m.step, m.value) for m in h) for tag, h in histories.items()})

    shutil.copytree("run", "branch")
    with signal_at(620, signal.SIGTERM), pytest.raises(Interrupted):
        run("resume=branch", "runner.total_steps=700")
    states = {
        one.info.run_name: one.info.status for one in client.search_runs([only.info.experiment_id])
    }
    assert states == {"run": "FINISHED", "branch": "KILLED"}


def wandb_records(path):
    """Its log is LevelDB's format: blocks of 32 KB, which hold pieces with a 7-byte header."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, whole = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if (room := -at % 32768) and room < 7:
            at += room
            continue
        length, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        whole, at = whole + data[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):
            yield Record.FromString(whole)
            whole = b""


def test_wandb_goes_on_in_the_same_run():
    import wandb

    crash_and_resume("wandb")
    wandb.teardown()
    files = sorted(Path("run/metrics/wandb").rglob("*.wandb"))
    records = [record for path in files for record in wandb_records(path)]
    runs = {(r.run.run_id, r.run.run_group) for r in records if r.HasField("run")}
    assert runs == {(json.loads(Path("run/metrics/wandb/run.json").read_text())["id"], "tried")}
    found = defaultdict(list)
    for record in records:
        row = {i.key or i.nested_key[0]: json.loads(i.value_json) for i in record.history.item}
        for tag, value in row.items():
            found[tag].append((row.get("agent_step", row.get("iteration")), value))
    assert_same_curves(found)


def test_dopamine_logs_hold_each_episode_once():
    crash_and_resume("dopamine_logs")
    newest = max(Path("run/logs").glob("log_[0-9]*"))
    data = pickle.loads(newest.read_bytes())
    assert (newest.name, list(data)) == ("log_2", ["iteration_0", "iteration_1", "iteration_2"])
    for number, logged in enumerate(data.values()):
        for phase in ("train", "eval"):
            rows = [row for row in episodes("run") if row["phase"] == phase]
            rows = [row for row in rows if (int(row["step"]) - 1) // 200 == number]
            scores = [float(row["score"]) for row in rows]
            assert logged[f"{phase}_episode_returns"] == scores
            assert logged[f"{phase}_episode_lengths"] == [int(row["length"]) for row in rows]
            assert logged[f"{phase}_average_return"] == [pytest.approx(sum(scores) / len(scores))]


@pytest.mark.parametrize("method", ["__init__", "start", "write", "flush", "close"])
def test_a_failing_optional_collector_is_one_warning(method, monkeypatch, capsys):
    for quiet in ("_connect", "_send", "_disconnect"):
        monkeypatch.setattr(MlflowCollector, quiet, lambda *_: "id")
    monkeypatch.setattr(MlflowCollector, method, lambda *_: 1 / 0)
    brief = ["runner.total_steps=120", "runner.iteration_steps=60"]
    assert run(*CARTPOLE, *brief, "metrics.collectors=[mlflow]")["status"] == "finished"
    assert capsys.readouterr().out.count("Warning: The mlflow collector failed") == 1
