"""The warning about a support that is too narrow for the returns."""

import numpy as np
import pytest

from dqn.agent.c51_support import wider_support

from running import CARTPOLE, SMALL, run, same_arrays, weights

# 500 updates, with a target network that moves often enough for the values to reach an end.
QUICK = ["agent=c51", "agent.steps_per_update=1", "agent.target.period_steps=4"]
QUICK += ["agent.optimizer.learning_rate=0.02", "runner.eval_episodes=0"]
MOUNTAIN_CAR = ["env=gym", "env.id=MountainCar-v0", *SMALL, *QUICK]
ONE_CHECK = "runner.total_steps=352"


def test_mountain_car_warns_once_with_a_value_that_fits_and_learns_the_same(capsys, monkeypatch):
    assert run(*MOUNTAIN_CAR, "run_dir=run")["guards"] == {"Support": 2}
    printed = capsys.readouterr().out
    assert printed.count("agent.network.c51.") == printed.count("agent.network.c51.low=-100.") == 1
    assert run(*MOUNTAIN_CAR, "agent.network.c51.low=-100", ONE_CHECK)["guards"] == {}

    monkeypatch.setattr("dqn.agent.learner.SUPPORT_CHECK_UPDATES", 10**9)
    assert run(*MOUNTAIN_CAR, "run_dir=unchecked")["guards"] == {}
    assert same_arrays(weights("run"), weights("unchecked"))


def test_cartpole_fits_its_preset_and_not_the_default(capsys):
    assert run(*CARTPOLE, *QUICK)["guards"] == {}
    run(*CARTPOLE, *QUICK, "agent.network.c51.high=10", ONE_CHECK)
    assert "agent.network.c51.high=100." in capsys.readouterr().out


def transitions(*kinds):
    """Each kind is (count, reward, discount, next value)."""
    counts, *columns = np.array(kinds).T
    return [np.float32(column).repeat(counts.astype(int)) for column in columns]


@pytest.mark.parametrize(
    ("kinds", "support", "expected"),
    [
        ([(100, -1, 0.99, -10)], (-10, 10), {"low": -100}),
        ([(100, -1, 0.99, -80)], (-80, 80), {"low": -100}),  # by far less than one atom
        ([(100, -2.9701, 0.99**3, -10)], (-10, 10), {"low": -100}),  # three steps
        ([(100, -1, 1, -10)], (-10, 10), {"low": -1000}),
        ([(100, 0, 0.5, 1)], (1, 10), {"low": 0}),
        ([(99, 0, 0.99, 1), (1, 100, 0, 1)], (-10, 10), {"high": 160}),  # rare, but far outside
        ([(50, -1, 0.9, -5), (50, 2, 0.9, 5)], (-5, 5), {"low": -10, "high": 20}),
        ([(100, 1, 0.99, 100)], (0, 100), {}),  # CartPole, mastered
        ([(90, 0, 0.99, 4), (10, 3, 0.97, 10)], (-10, 10), {}),  # Breakout, behind the wall
        ([(90, 0, 0.99, -2), (10, -1, 0.99, -2)], (-10, 10), {}),  # Pong, losing every point
        ([(100, np.inf, 0.99, 0)], (-10, 10), {}),
    ],
)
def test_the_advice(kinds, support, expected):
    assert wider_support(*transitions(*kinds), *support) == pytest.approx(expected)


@pytest.mark.parametrize(("game", "name"), [("pong", "rainbow"), ("breakout", "fast")])
def test_the_spilling_tails_of_an_untrained_network_raise_no_alarm(game, name, monkeypatch):
    monkeypatch.setattr("dqn.agent.learner.SUPPORT_CHECK_UPDATES", 10)
    short = ["runner.total_steps=300", "runner.eval_episodes=0", "runner.workers=0"]
    result = run(f"env={game}", f"agent={name}", *SMALL, *short)
    assert (result["updates"], result["guards"]) == (25, {})
