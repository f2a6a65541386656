"""Wrappers, factories, Atari's variants, names that two envs share, and the presets."""

import json
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from shaped_envs import TINY, Shaped, shaped

from dqn import api
from dqn.envs import make_game
from dqn.envs.player import Player
from dqn.errors import ConfigError, DqnError
from dqn.settings import EnvSettings, Preprocessing
from dqn.settings.identity import identity

from running import assert_same_run, dqn, run, same_arrays, signal_at, stop_at, summary, weights


def played(steps=60, **env):
    with closing(make_game(EnvSettings(**env), Preprocessing(), 0)) as game:
        return Player(game, 0).play_at_random(steps)


def test_a_wrapper_changes_what_is_learned_from_and_not_the_score():
    wrapper = "env.wrappers=[shaped_envs.Scaled,{_target_:shaped_envs.Scaled,factor:-1}]"
    trained = api.train(*shaped(), "agent=dqn", wrapper)
    assert 7 <= trained.episodes()["score"].min() <= trained.episodes()["score"].max() <= 21
    with pytest.raises(DqnError, match=r"shaped_envs\.Scaled.*trust=true"):
        api.load_policy(trained)
    rewards = api.load_replay(trained, trust=True).sample(60).rewards
    assert set(rewards.tolist()) == {-10, -20, -30}


def test_a_wrapper_on_atari_sits_between_the_protocol_and_the_resizing():
    bare = played(100, id="breakout")
    wrapped = played(100, id="breakout", wrappers=[{"shaped_envs.Scaled": {"factor": 3}}])
    assert any(step.life_lost for step in bare)
    for one, other in zip(bare, wrapped, strict=True):
        assert np.array_equal(one.frame, other.frame)
        assert (3 * one.reward, one.life_lost) == (other.reward, other.life_lost)


@pytest.mark.parametrize(
    ("wrapper", "message"),
    [
        ("shaped_envs.Missing", "cannot use shaped_envs.Missing"),
        ({"shaped_envs.Scaled": {"faktor": 2}}, "faktor"),
        ("builtins.repr", "no gymnasium.Env"),
    ],
)
def test_a_bad_wrapper_is_named(wrapper, message):
    with pytest.raises(ConfigError, match=message):
        played(id="CartPole-v1", wrappers=[wrapper])


def test_a_class_from_a_notebook_goes_through_the_whole_api():
    class Local(Shaped):
        pass

    whole = api.train(*TINY, "run_dir=whole", env=lambda: Local(kind="grid"))
    make = lambda: Local(kind="grid")  # noqa: E731
    with signal_at(70, 15), pytest.raises(KeyboardInterrupt):
        api.train(*TINY, "run_dir=broken", "runner.workers=1", "runner.eval_episodes=0", env=make)
    with pytest.raises(ConfigError, match="Pass the same env="):
        api.train("resume=broken")
    assert api.train("resume=broken", "runner.workers=0", env=make).summary["exact"]
    assert same_arrays(weights("broken"), weights("whole"))

    settings = api.load_settings(whole)
    assert (settings.env.id, settings.preprocessing.clip_rewards) == ("object:env.Local", False)
    assert len(api.load_policy(whole, env=make).evaluate(2)) == 2
    assert api.load_agent(whole, env=make).updates == whole.summary["updates"]
    assert api.load_replay(whole, env=make).size == 80
    assert api.make_envs(settings, env=make).observations.shape == (2, 4, 5, 6)
    assert api.make_agent(api.configure(*TINY, env=Local)).online.spec.frame_shape == (3,)


def test_what_is_no_factory_is_refused():
    env = gymnasium.make("CartPole-v1")
    for keys, given, message in [
        ((), env, "takes a class or a function"),
        ((), lambda: env, "the same object each time"),
        ((), lambda: 3, "returned 3"),
        (("env=breakout",), Shaped, "Keep one"),
    ]:
        with pytest.raises(ConfigError, match=message):
            api.train(*TINY, *keys, env=given)


def test_mode_difficulty_and_ram_are_the_emulators():
    ours = played(id="breakout", mode=8, difficulty=1, observation="ram")
    for other in ({"mode": 8}, {"difficulty": 1}):
        assert not np.array_equal(
            played(id="breakout", observation="ram", **other)[-1].frame, ours[-1].frame
        )
    theirs = gymnasium.make("ale_py:ALE/Breakout-v5", obs_type="ram", mode=8, difficulty=1)
    assert np.array_equal(ours[0].frame, theirs.reset(seed=0)[0])
    with pytest.raises(ConfigError, match=r"pong has no mode 9. Choose one of: 0, 1"):
        played(id="pong", mode=9)


def test_a_variant_is_stored_and_evaluation_can_change_it():
    settings = api.configure(
        "env=pong", "env.mode=1", "env.observation=ram", "preprocessing.max_episode_frames=40"
    )
    assert identity(settings) != identity(settings.model_copy(update={"env": EnvSettings()}))
    path = api.save_policy(api.make_agent(settings), settings, "policy.safetensors")
    assert (
        dqn("evaluate", f"checkpoint={path}", "episodes=1", "env.difficulty=2", "output=out") == 0
    )
    with open("out/evaluation.json") as file:
        result = json.load(file)
    env = result["env"]
    assert result["human_normalized"] is None
    assert (env["mode"], env["difficulty"], env["observation"]) == (1, 2, "ram")


def test_gymnasiums_env_wins_over_a_cartridge_of_its_name():
    gym = api.configure("env=gym", "env.id=Blackjack")
    assert (gym.env.id, gym.preprocessing.clip_rewards) == ("Blackjack-v1", False)
    assert api.configure("env=Blackjack").env.rom == "blackjack"
    assert api.configure("env=gym", "env.id=ALE/Blackjack-v5").env.rom == "blackjack"
    with pytest.raises(ConfigError, match=r"has Blackjack-v1.*env=blackjack"):
        api.configure("env=gym", "env.id=Blackjack-v0")


@pytest.mark.parametrize(
    "preset",
    ["minigrid", "lunarlander"]
    + [
        pytest.param(name, marks=pytest.mark.slow) for name in ("acrobot", "mountaincar", "minatar")
    ],
)
def test_a_preset_trains_and_resumes_exactly(preset, capsys):
    command = (f"env={preset}", *TINY, "preprocessing.max_episode_frames=35")
    run(*command, "run_dir=whole")
    stop_at(90, *command, "run_dir=broken")
    run(*command, "run_dir=broken")
    assert summary("broken")["not_exact_because"] == []
    assert_same_run("broken", "whole")
    assert "does not" not in "".join(capsys.readouterr())
