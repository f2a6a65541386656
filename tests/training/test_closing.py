"""A run's closing evaluation."""

import json
import signal
from pathlib import Path

import pytest

from dqn.evaluation.tally import shown
from dqn.runs.evaluations import kept_paths
from dqn.settings import Settings
from dqn.support.signals import Interrupted
from dqn.training.evaluation import closing_episodes

from running import CARTPOLE, assert_same_run, dqn, run, signal_at, summary, toy

SHORT = [*CARTPOLE, "runner.iteration_steps=150", "runner.total_steps=330"]


@pytest.mark.parametrize(
    ("env", "keys", "episode_steps", "stopped", "expected"),
    [
        ("pong", {}, 1_000, False, 30),
        ("pong", {}, 1_001, False, 0),
        ("pong", {}, 0, False, 0),  # no episode has ended yet
        ("pong", {}, 9_000, True, 10),
        ("pong", {"eval_episodes": 0}, 10, True, 0),
        ("pong", {"eval_episodes": 50}, 10, False, 50),
        ("pong", {"final_eval_episodes": 0}, 10, True, 0),
        ("pong", {"final_eval_episodes": 7, "eval_episodes": 0}, 27_000, False, 7),
        ("CartPole-v1", {}, 2_000, False, 15),
        ("CartPole-v1", {}, 100_000, False, 2),
    ],
)
def test_the_count_follows_from_counters_and_settings(env, keys, episode_steps, stopped, expected):
    settings = Settings(env={"id": env}, runner=keys)
    assert closing_episodes(settings, 150_000, episode_steps, stopped) == expected


def test_it_is_played_by_default_after_a_short_run_on_a_small_env():
    run(*toy("Toy"), "runner.total_steps=120", "runner.final_eval_episodes=auto", "run_dir=run")
    assert summary("run")["final_eval_episodes"] == 30
    assert len(kept_paths(Path("run"))) == 1


def test_it_is_the_score_of_the_run_and_equals_that_of_dqn_evaluate(capsys):
    run(*SHORT, "runner.final_eval_episodes=30", "runner.eval_episodes=0", "run_dir=run")
    (path,) = kept_paths(Path("run"))
    closing = json.loads(path.read_text())
    assert f"score of {shown(closing['mean'])} (episodes: 30)" in capsys.readouterr().out
    assert summary("run")["eval_score"] == closing["mean"]
    assert dqn("evaluate", "checkpoint=run") == 0
    assert json.loads(Path("run/evaluation.json").read_text()) == closing
    assert kept_paths(Path("run")) == [path]


@pytest.mark.parametrize("variant", [[], ["env.mode=4"]])
def test_the_last_message_gives_the_humans_score_and_how_to_watch(variant, capsys):
    short = ["runner.total_steps=32", "preprocessing.max_episode_frames=40", "runner.workers=0"]
    run("env=breakout", "agent=sprint", *short, *variant, "runner.final_eval_episodes=1")
    message = capsys.readouterr().out.partition("Finished at")[2]
    assert ("A human tester scores 30.5." in message) == (not variant)
    assert " play checkpoint=" in message.partition("To watch the policy:")[2]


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
