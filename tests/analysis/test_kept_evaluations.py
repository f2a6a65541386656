"""Which evaluations a report uses. A made run's own last one has 2 episodes."""

import pytest

from dqn.errors import ConfigError

from made_runs import keep_evaluation, make_run
from reports import report, rows, study, text

NO_STICKY = {"preprocessing.sticky_probability": 0}


@pytest.fixture(autouse=True)
def _two_runs(own_folder):
    for seed, name in enumerate("ab"):
        make_run(name, "pong", seed, 10)


def scores(kind="final_evaluation", **keys):
    return [result.score(kind) for result in study(**keys).counted]


def flags(**keys):
    return [flag[:2] for flag in study(**keys).flags]


def test_they_count_once_all_runs_have_them():
    keep_evaluation("a", 1)
    keep_evaluation("b", 99, steps=500)  # before the run was taken further
    assert scores() == [(10, 2)] * 2
    assert flags() == [("partly evaluated", "default")]
    assert scores(evaluation="default") == [(1, 30), None]

    damaged = keep_evaluation("b", 3)
    keep_evaluation("a", 2, episodes=100)
    assert scores() == [(2, 100), (3, 30)]
    assert scores("best_evaluation") == [(15, 2)] * 2
    assert scores(evaluation="training") == [(10, 2)] * 2
    assert flags() == []
    damaged.write_text("{")
    assert scores() == [(10, 2)] * 2
    assert ("unreadable", "b") in flags()


def test_a_film_of_one_episode_does_not_replace_a_larger_evaluation():
    for name in "ab":
        keep_evaluation(name, 1, episodes=1)
    assert scores() == [(10, 2)] * 2
    assert flags() == [("few episodes", "default")]


def test_protocols_are_never_mixed():
    keep_evaluation("a", 1)
    keep_evaluation("b", 2, sticky_probability=0)
    assert scores() == [(10, 2)] * 2

    keep_evaluation("a", 3, sticky_probability=0)
    assert scores() == [(3, 30), (2, 30)]
    assert scores("best_evaluation") == [None] * 2  # those were played with sticky actions
    assert not any(len(result.evaluations) for result in study().results)
    assert study().protocols_of("evaluation")[0].startswith("no sticky actions")

    for name in "ab":
        keep_evaluation(name, 4, epsilon=0.05)
    assert scores() == [(10, 2)] * 2
    assert ("other evaluation", "epsilon_0.05") in flags()
    keep_evaluation("b", 5)
    assert scores() == [(1, 30), (5, 30)]
    assert scores(evaluation="epsilon_0.05") == [(4, 30)] * 2
    with pytest.raises(ConfigError, match="Did you mean sticky_probability_0"):
        study(evaluation="sticky_probability")


def test_agents_of_two_protocols_are_ranked_once_they_are_scored_under_one(capsys):
    make_run("c", "pong", 0, 10, agent="x", settings={"preprocessing": {"sticky_probability": 0}})
    keep_evaluation("c", 14.6, asked=NO_STICKY)
    for name in "ab":
        keep_evaluation(name, -20.7, episodes=20, sticky_probability=0)
    report()
    (improvement,) = rows("improvement.csv")
    assert [improvement[key] for key in ("variant", "against", "value")] == ["x", "dqn", "1.0"]
    assert improvement["protocol"].startswith("no sticky actions")
    assert [row["final_evaluation_episodes"] for row in rows("scores.csv")] == ["20", "30"]
    printed = " ".join(capsys.readouterr().out.split())
    assert "-20.7 ± 0.0 (20)" in printed
    for said in (printed, text("report.html"), text("scores.tex"), text("scores.md")):
        assert "kept in evaluations/default and sticky_probability_0" in said


def test_the_best_policy_and_the_snapshots():
    for name in "ab":
        keep_evaluation(name, 7, policy="best", steps=500)
        for steps in (250, 1000):
            keep_evaluation(name, steps / 100, policy=f"snapshots/step-{steps}", steps=steps)
    assert scores("best_evaluation", scores="best") == [(7, 30)] * 2
    assert scores() == [(10, 30)] * 2  # the last snapshot is the final policy
    curve = study().counted[0].evaluations
    assert curve[["step", "seconds", "score"]].tolist() == [(250, 31.25, 2.5), (1000, 125, 10)]
