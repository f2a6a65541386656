"""Episodes that are stuck, capped or alike, and the progress of a long evaluation."""

import json
from pathlib import Path

import pytest

from dqn import api

from policies import make_constant_policy
from running import dqn

WALL = ["env=gym", "env.id=scored_envs:Wall-v0"]


def evaluated(*keys):
    assert dqn("evaluate", "checkpoint=policy.safetensors", "trust=true", *keys) == 0
    return json.loads(Path("evaluation.json").read_text())


def played(*keys, episodes=1, **options):
    make_constant_policy(0, *WALL, *(f"+env.kwargs.{key}" for key in keys))
    policy = api.load_policy("policy.safetensors", trust=True)
    return policy.evaluate(episodes, **{"epsilon": 0} | options)


@pytest.mark.parametrize("keys", [(), ("sway=true",), ("draws=true",)])
def test_a_stuck_episode_ends_early_with_the_score_that_it_would_have_at_the_cap(keys):
    (episode,) = played("cost=2", *keys)
    assert (episode.score, episode.stuck, episode.capped) == (1 - 2 * 107_999, True, False)
    assert episode.length < 5_000


@pytest.mark.parametrize("clock", ["attribute", "iterator", "library", "chance", "global"])
def test_an_episode_that_only_looks_stuck_is_played_to_its_end(clock):
    episodes = played(f"clock={clock}", episodes=8 if clock in ("chance", "global") else 1)
    assert {(episode.score, episode.stuck) for episode in episodes} == {(6, False)}
    assert max(episode.length for episode in episodes) > 1_100


def test_the_command_says_why_and_films_it_with_any_workers(capsys):
    make_constant_policy(0, *WALL)
    result = evaluated("episodes=3", "epsilon=0", "workers=1")
    assert result == evaluated("episodes=3", "epsilon=0", "gif=true", "gif_seconds=120")
    assert (result["scores"], result["stuck_episodes"]) == ([1, 1, 1], 3)
    assert "stuck in 3 of 3 episodes" in capsys.readouterr().out


def test_a_long_evaluation_shows_its_steps(capsys, monkeypatch):
    monkeypatch.setattr("dqn.support.terminal.PLAIN_SECONDS", 0)
    make_constant_policy(0, *WALL, "preprocessing.max_episode_frames=9")
    evaluated("episodes=2", "epsilon=0")
    assert "0/2 episodes, 16 steps" in capsys.readouterr().out


@pytest.mark.parametrize(("cap", "capped"), [(199, 2), (200, 0), (201, 0)])
def test_an_envs_own_time_limit_is_no_cap(cap, capped):
    make_constant_policy(0, "env=mountaincar", f"preprocessing.max_episode_frames={cap}")
    assert evaluated("episodes=2")["capped_episodes"] == capped


def test_episodes_that_look_alike_and_score_differently_are_distinct():
    make_constant_policy(0, "env=gym", "env.id=scored_envs:Dice-v0")
    assert evaluated("episodes=4")["distinct_episodes"] == 4
