"""A run's closing evaluation."""

import json
import signal
from pathlib import Path

import pytest

from dqn.runs.evaluations import kept_paths
from dqn.settings import RunnerSettings
from dqn.support.signals import Interrupted
from dqn.training.closing import closing_episodes

from running import CARTPOLE, assert_same_run, dqn, run, signal_at, summary, toy

SHORT = [*CARTPOLE, "runner.iteration_steps=150", "runner.total_steps=330"]


@pytest.mark.parametrize(
    ("keys", "episode_steps", "expected"),
    [
        ({}, 1_000, 30),
        ({}, 1_001, 0),
        ({}, 0, 0),  # no episode has ended yet
        ({"eval_episodes": 0}, 10, 0),
        ({"eval_episodes": 30}, 10, 0),
        ({"final_eval_episodes": 0}, 10, 0),
        ({"final_eval_episodes": 7, "eval_episodes": 0}, 27_000, 7),
    ],
)
def test_the_count_follows_from_counters_and_settings(keys, episode_steps, expected):
    assert closing_episodes(RunnerSettings(**keys), 150_000, episode_steps) == expected


@pytest.mark.parametrize(("length", "episodes"), [(2, 30), (3, 0)])
def test_it_is_played_by_default_where_it_costs_little(length, episodes):
    run(*toy("Toy", length=length), "runner.total_steps=300", "run_dir=run")
    assert summary("run")["final_eval_episodes"] == episodes
    assert len(kept_paths(Path("run"))) == bool(episodes)


def test_it_is_the_score_of_the_run_and_equals_that_of_dqn_evaluate(capsys):
    run(*SHORT, "runner.final_eval_episodes=30", "runner.eval_episodes=0", "run_dir=run")
    (path,) = kept_paths(Path("run"))
    closing = json.loads(path.read_text())
    assert f"score of {closing['mean']:.1f} (episodes: 30)" in capsys.readouterr().out
    assert summary("run")["eval_score"] == closing["mean"]
    assert dqn("evaluate", "checkpoint=run") == 0
    assert json.loads(Path("run/evaluation.json").read_text()) == closing
    assert kept_paths(Path("run")) == [path]


def test_a_run_that_is_taken_further_equals_one_that_never_closed():
    run(*SHORT, "run_dir=unbroken")
    closed = [*SHORT, "runner.final_eval_episodes=5", "run_dir=run"]
    run(*closed, "runner.total_steps=150")  # at an iteration's end
    with signal_at(200, signal.SIGTERM, evaluating=True), pytest.raises(Interrupted):
        run(*closed, "runner.total_steps=200")  # within an iteration
    assert len(kept_paths(Path("run"))) == 1
    assert run(*closed, "runner.total_steps=200")["final_eval_episodes"] == 5
    run(*closed)
    assert_same_run("run", "unbroken")
    assert len(kept_paths(Path("run"))) == 3
