"""What the releases stored opens whole, and goes on as it was trained."""

import csv
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import yaml

from dqn.settings import flatten

from released.record import (
    ATARI,
    RESUMED_STEP,
    STOP_STEP,
    STOPPED,
    q_values,
    replay_digests,
    resume,
)
from running import checkpoint_state, dqn, episodes, scalars, summary

HERE = Path(__file__).parent
# For each run of each release: its Q-values after the last release took it to RESUMED_STEP.
RESUMED = json.loads(max(HERE.glob("*/resumed.json")).read_text())
RUNS = [(release, name) for release, names in RESUMED.items() for name in names]
# An export takes seconds, and depends on the network alone. CI exports one of each kind.
EXPORTED_IN_CI = ("atari-prioritized", "cartpole-rollout", "dict-mask")


def unpack(release):
    with tarfile.open(HERE / release / "stored.tar.xz") as archive:
        archive.extractall(filter="data")
    return json.loads((HERE / release / "stored.json").read_text())


def folder_of(name):
    (folder,) = Path("outputs", name).iterdir()
    return folder


def config_of(folder):
    return flatten(yaml.safe_load((folder / "config.yaml").read_text()))


@pytest.mark.parametrize("release", RESUMED)
def test_policies_give_the_q_values_that_they_gave(release):
    for path, expected in unpack(release)["q_values"].items():
        np.testing.assert_allclose(q_values(path), expected, rtol=1e-4, atol=1e-5, err_msg=path)


@pytest.mark.parametrize("release", RESUMED)
def test_replays_give_the_transitions_that_they_gave(release):
    expected = unpack(release)["replays"]
    assert {run: replay_digests(run) for run in expected} == expected


@pytest.mark.parametrize(("release", "name"), RUNS)
def test_a_run_goes_on_as_it_was_trained_and_is_evaluated(release, name):
    unpack(release)
    folder = folder_of(name)
    before, config, rows = summary(folder), config_of(folder), episodes(folder)
    curves, stored_q = scalars(folder), q_values(folder)
    assert resume(folder) == 0

    after = summary(folder)
    assert (after["status"], after["steps"]) == ("finished", RESUMED_STEP)
    assert after["updates"] > before["updates"]  # which a refill of the replay would not allow
    # Another processor or another version of a library changes the rounding, and nothing else.
    assert [why for why in after["not_exact_because"] if " changed from " not in why] == []
    assert checkpoint_state(folder)["progress"]["fill_start"] == 0
    assert (config | {"runner.total_steps": RESUMED_STEP}).items() <= config_of(folder).items()
    assert not (folder / "set-aside").exists()
    assert episodes(folder)[: len(rows)] == rows
    assert all(scalars(folder)[tag][: len(points)] == points for tag, points in curves.items())

    expected = np.array(RESUMED[release][name])
    learned = np.abs(expected - stored_q).max()
    assert np.abs(q_values(folder) - expected).max() < 0.01 * learned

    assert dqn("evaluate", f"checkpoint={folder}", "episodes=1", "workers=0", "trust=true") == 0
    assert json.loads((folder / "evaluation.json").read_text())["policy_steps"] == RESUMED_STEP


@pytest.mark.parametrize(
    ("release", "name"),
    [
        pytest.param(*run, marks=[] if run[1] in EXPORTED_IN_CI else pytest.mark.slow)
        for run in RUNS
    ],
)
def test_a_run_exports(release, name):
    unpack(release)
    assert dqn("export", f"checkpoint=outputs/{name}", "trust=true") == 0
    assert (folder_of(name) / "policy.onnx").exists()


@pytest.mark.parametrize(
    ("release", "command"),
    [
        ("0.1.0", ["env=breakout", "agent=fast", *ATARI, "name=atari-prioritized"]),
        ("0.2.0", [*STOPPED["atari-dqn"], "name=atari-dqn", "agent.optimizer.eps=1.5e-4"]),
    ],
)
def test_repeating_a_command_finds_the_run_that_it_began(release, command, capsys):
    unpack(release)
    assert dqn("train", *command) == 0
    assert f"Resuming from step {STOP_STEP}" in capsys.readouterr().out


def test_a_command_whose_defaults_changed_names_the_run_that_it_began(capsys):
    unpack("0.2.0")
    stored = folder_of("atari-dqn")
    before = summary(stored)
    assert dqn("train", *STOPPED["atari-dqn"], "name=atari-dqn") == 0
    printed = capsys.readouterr().out
    assert "This begins a new run" in printed
    assert stored.name in printed
    assert summary(stored) == before


@pytest.mark.parametrize("release", RESUMED)
def test_all_runs_go_into_a_report(release):
    expected = unpack(release)
    assert dqn("report", "runs=outputs") == 0
    with Path("outputs/report/runs.csv").open(encoding="utf-8-sig") as file:
        rows = {f"outputs/{row['run']}": row for row in csv.DictReader(file)}
    assert set(rows) == set(expected["replays"])
    for folder, row in rows.items():
        finished = summary(folder)["status"] == "finished"
        assert row["counted"] == ("yes" if finished else "no")
        if finished:
            assert float(row["final_evaluation"]) == pytest.approx(summary(folder)["eval_score"])
