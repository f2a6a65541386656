"""Exploration that holds a random action."""

from functools import partial
from itertools import groupby
from types import SimpleNamespace

import numpy as np
import pytest

from dqn.agent.exploration import ActingInputs, EzGreedyRule
from dqn.types import EnvSpec, Part

from running import SMALL, run, scalars, stop_at

ACTIONS = 1000  # so that two holds in a row are hardly ever of one action


def played(rule, spec, observations, epsilon):
    """The greedy action is always 0."""
    network, rng = SimpleNamespace(spec=spec), np.random.default_rng(0)
    q_values = partial(np.zeros, (len(observations[0]), 1))
    inputs = (ActingInputs(x, network, epsilon, 0, rng, q_values) for x in observations)
    return np.array([*map(rule, inputs)])


def test_holds_begin_with_epsilon_and_last_by_the_inverse_square():
    spec = EnvSpec((1,), "float32", 1, tuple(map(str, range(ACTIONS))))
    actions = played(EzGreedyRule(4), spec, np.zeros((1000, 100, 1)), 0.2)
    holds = [len([*same]) for env in actions.T for action, same in groupby(env) if action]
    chances = 1 / np.arange(1, 5) ** 2
    np.testing.assert_allclose(
        np.bincount(holds)[1:5] / len(holds), chances / chances.sum(), atol=0.01
    )
    assert len(holds) / (len(holds) + (actions == 0).sum()) == pytest.approx(0.2, abs=0.01)


def test_a_hold_ends_when_its_action_becomes_illegal():
    parts = (Part((), "vector", (2,), "float32"), Part(("mask",), "mask", (3,), "bool"))
    spec, observations = (
        EnvSpec((16,), "uint8", 1, tuple("abc"), parts=parts),
        np.zeros((300, 4, 16), "u1"),
    )
    legal = np.random.default_rng(1).random((300, 4, 3)) < 0.6
    legal[..., 0], observations[..., 8] = True, 1
    observations[..., 8:11] = legal
    actions = played(EzGreedyRule(100), spec, observations, 0.5)
    assert actions.any()
    assert np.take_along_axis(legal, actions[..., None], 2).all()


@pytest.mark.parametrize("waits", [True, False])
def test_epsilon_waits_for_rewards(waits):
    late = ["env=gym", "env.id=toy_envs:Late-v0", f"agent.epsilon.waits_for_reward={waits}"]
    stop_at(150, *late, *SMALL, "run_dir=run")
    run("resume=run", "trust=true")
    for step, epsilon in scalars("run")["Exploration/Epsilon"]:
        rewards = 2 * ((step // 2 + 79) // 200)  # each of two envs pays at steps 121, 321, ...
        due = np.interp(step, [100, 400], [1, 0.005])
        assert epsilon == pytest.approx(max(due, waits / (1 + rewards)))
