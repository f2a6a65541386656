"""Reward terms, as the replay and the logs see them."""

import signal

import numpy as np
import pytest

from dqn.errors import DqnError
from dqn.replay import ReplayBuffer
from dqn.support.signals import Interrupted

from running import CARTPOLE, assert_same_run, atari, episodes, run, scalars, signal_at, toy

SHAPING = "agent.rewards.shaping.potential=own_parts.first_feature"


def own(function="constant", **keys):
    keys = {"function": f"own_parts.{function}"} | keys
    return [f"+agent.rewards.custom.mine.{key}={value}" for key, value in keys.items()]


@pytest.fixture
def stored(monkeypatch):
    """Gives all that the last run's replay holds."""
    replays, start = [], ReplayBuffer.start
    monkeypatch.setattr(ReplayBuffer, "start", lambda r, s: replays.append(r) or start(r, s))
    return lambda: replays[-1].gather(replays[-1].order())


@pytest.mark.parametrize("n_step", [1, 3])
@pytest.mark.parametrize("truncating", [False, True])
def test_shaping_telescopes_and_is_zero_only_at_termination(stored, truncating, n_step):
    cap = f"preprocessing.max_episode_frames={7 if truncating else 99}"
    run(*toy("Toy", reward=0), SHAPING, cap, "agent.gamma=0.5", f"agent.n_step={n_step}")
    batch = stored()
    assert (batch.truncated.any(), batch.terminated.any()) == (truncating, not truncating)
    expected = batch.discounts * batch.next_states[:, 0] - batch.states[:, 0]
    np.testing.assert_allclose(batch.rewards, expected, atol=1e-6)


def test_a_life_penalty_is_not_clipped_and_scores_stay_raw(stored):
    game = [*atari("breakout"), "agent.n_step=1", "runner.warmup_steps=600", "runner.workers=0"]
    game += ["preprocessing.max_episode_frames=9999", "runner.eval_episodes=0"]
    run(*game, "run_dir=plain")
    plain = stored()
    run(*game, "run_dir=run", "agent.rewards.life_penalty.weight=2.5")
    assert plain.terminated.sum() > 3
    np.testing.assert_array_equal(stored().rewards, plain.rewards - 2.5 * plain.terminated)
    assert episodes("run") == episodes("plain")
    assert {total for _, total in scalars("run")["Reward/life_penalty"]} == {-12.5}  # five lives


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"weight": -2}, r"penalty, which is never above 0.* weight -2 times its value -1 is \+2"),
        ({"options.value": 1}, "never above 0"),
        ({"kind": "bonus"}, "never below 0"),
        ({"final_weight": -1, "decay_steps": 200}, "at step 102 in env 0"),
        ({"function": "one_number"}, "one number for each env"),
        ({"function": "meddling"}, "read-only"),
    ],
)
def test_a_wrong_sign_or_shape_stops_the_run(keys, message):
    with pytest.raises(DqnError, match=message):
        run(*CARTPOLE, *own(**keys))


def test_a_non_finite_term_counts_as_zero(stored):
    result = run(*toy("Toy", reward=0), *own(**{"options.value": "inf"}), "guards.max_events=999")
    assert (result["guards"], stored().rewards.any()) == ({"Reward": 600}, False)


def test_a_resume_continues_the_schedule_and_a_warm_start_restarts_it():
    overrides = [*toy("Toy"), SHAPING, *own(final_weight=0, decay_steps=400)]
    run(*overrides, "run_dir=unbroken")
    curves = scalars("unbroken")
    assert dict(curves["RewardWeight/mine"])[100] == 0.75
    assert curves["Reward/mine"][0] == (
        19,
        pytest.approx(-sum(1 - s / 400 for s in range(0, 20, 2))),
    )
    with signal_at(206, signal.SIGTERM), pytest.raises(Interrupted):
        run(*overrides, "run_dir=run")
    with pytest.raises(DqnError, match=r"own_parts\.first_feature, own_parts\.constant"):
        run("resume=run")
    run("resume=run", "trust=true")
    assert_same_run("run", "unbroken")
    run(*overrides, "warm_start=run", "run_dir=warm")
    assert scalars("warm")["RewardWeight/mine"] == curves["RewardWeight/mine"]
