"""What release 0.1.0 stored opens, whole."""

import csv
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import yaml

from dqn.settings import flatten

from released.record import FINISHED, STOP_STEP, STOPPED, SWEEP, q_values, replay_digests
from running import checkpoint_state, dqn, episodes, scalars, summary

RELEASE = Path(__file__).with_name("0.1.0")
EXPECTED = json.loads((RELEASE / "stored.json").read_text())
# An export takes seconds, and depends on the network alone. CI exports one of each kind.
EXPORTED_IN_CI = ("atari-prioritized", "cartpole-rollout")


@pytest.fixture(autouse=True)
def stored(own_folder):
    with tarfile.open(RELEASE / "stored.tar.xz") as archive:
        archive.extractall(filter="data")


def folder_of(name):
    (folder,) = Path("outputs", name).iterdir()
    return folder


def config_of(folder):
    return flatten(yaml.safe_load((folder / "config.yaml").read_text()))


def test_policies_give_the_q_values_that_they_gave():
    for path, expected in EXPECTED["q_values"].items():
        np.testing.assert_allclose(q_values(path), expected, rtol=1e-4, atol=1e-5, err_msg=path)


def test_replays_give_the_transitions_that_they_gave():
    assert {run: replay_digests(run) for run in EXPECTED["replays"]} == EXPECTED["replays"]


@pytest.mark.parametrize("name", [*FINISHED, *STOPPED])
def test_a_run_resumes_with_its_replay_and_settings_and_is_evaluated(name):
    folder = folder_of(name)
    before, config, rows = summary(folder), config_of(folder), episodes(folder)
    curves = scalars(folder)
    assert before["steps"] == (STOP_STEP if name in STOPPED else 300)
    assert dqn("train", f"resume={folder}", "runner.total_steps=340") == 0

    after = summary(folder)
    assert (after["status"], after["steps"]) == ("finished", 340)
    assert after["updates"] > before["updates"]  # which a refill of the replay would not allow
    # Another processor or another version of a library changes the rounding, and nothing else.
    assert [why for why in after["not_exact_because"] if " changed from " not in why] == []
    assert checkpoint_state(folder)["progress"]["fill_start"] == 0
    assert (config | {"runner.total_steps": 340}).items() <= config_of(folder).items()
    assert episodes(folder)[: len(rows)] == rows
    assert all(scalars(folder)[tag][: len(points)] == points for tag, points in curves.items())

    assert dqn("evaluate", f"checkpoint={folder}", "episodes=1", "workers=0") == 0
    assert json.loads((folder / "evaluation.json").read_text())["policy_steps"] == 340


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name in EXPORTED_IN_CI else pytest.mark.slow)
        for name in (*FINISHED, *STOPPED)
    ],
)
def test_a_run_exports(name):
    assert dqn("export", f"checkpoint=outputs/{name}") == 0
    assert (folder_of(name) / "policy.onnx").exists()


def test_repeating_a_command_finds_the_runs_that_it_began(capsys):
    assert dqn("train", *SWEEP) == 0
    assert capsys.readouterr().out.count("already finished") == 4
    assert dqn("train", *STOPPED["atari-prioritized"], "name=atari-prioritized") == 0
    assert f"Resuming from step {STOP_STEP}" in capsys.readouterr().out


def test_all_runs_go_into_a_report():
    assert dqn("report", "runs=outputs") == 0
    with Path("outputs/report/runs.csv").open() as file:
        rows = {row["run"]: row for row in csv.DictReader(file)}
    assert {f"outputs/{name}" for name in rows} == set(EXPECTED["replays"])
    for name, row in rows.items():
        finished = name.partition("/")[0] not in STOPPED
        assert row["counted"] == ("yes" if finished else "no")
        if finished:
            assert float(row["final_evaluation"]) == summary(f"outputs/{name}")["eval_score"]


def test_a_command_whose_meaning_was_corrected_names_its_earlier_run(capsys):
    earlier = folder_of("cartpole-uniform").absolute()
    assert dqn("train", *STOPPED["cartpole-uniform"], "name=cartpole-uniform") == 0
    assert "To go on with that run instead:" in (printed := capsys.readouterr().out)
    assert f"resume={earlier}\n" in printed
