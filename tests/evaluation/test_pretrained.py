"""The policies that come with the package."""

import re
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest

from dqn import api
from dqn.runs.policy import Policy
from dqn.runs.published import pretrained_policies

from running import dqn, run

DOC = Path(__file__).parents[2] / "docs/watching.md"
STATED = {
    game: [float(number.replace(",", "")) for number in numbers]
    for game, *numbers in re.findall(
        r"^\| `pretrained:(\w+)` \| ([\d,.]+) \| ([\d,]+) \|", DOC.read_text("utf-8"), re.M
    )
}


def test_the_table_lists_each_policy_with_its_steps():
    shipped = {game: Policy.load(path) for game, path in pretrained_policies().items()}
    assert {game: (game, steps) for game, (_, steps) in STATED.items()} == {
        game: (policy.env.id, policy.steps) for game, policy in shipped.items()
    }
    assert all(path.stat().st_size < 1.6e6 for path in pretrained_policies().values())


@pytest.mark.parametrize(
    ("game", "episodes", "tolerance"),
    [
        ("pong", 2, 0.35),
        *(pytest.param(game, 30, 0.25, marks=pytest.mark.slow) for game in STATED),
    ],
)
def test_a_policy_reaches_its_stated_score(game, episodes, tolerance):
    """Another processor rounds differently, and so plays other episodes."""
    played = api.load_policy(f"pretrained:{game}").evaluate(episodes, workers=0)
    assert fmean(one.score for one in played) == pytest.approx(STATED[game][0], rel=tolerance)


def test_commands_take_one_and_write_nothing_into_the_package():
    folder = pretrained_policies()["pong"].parent
    before, brief = sorted(folder.iterdir()), "preprocessing.max_episode_frames=40"
    assert dqn("evaluate", "checkpoint=pretrained:Pong", "episodes=1", brief) == 0
    assert dqn("export", "checkpoint=pretrained:pong") == 0
    assert {".json", ".onnx"} <= {path.suffix for path in Path("outputs/published/pong").iterdir()}
    assert sorted(folder.iterdir()) == before


def test_a_warm_start_takes_its_weights():
    short = ["runner.total_steps=32", "runner.eval_episodes=0", "runner.workers=0", "run_dir=run"]
    run("env=pong", "agent=sprint", "warm_start=pretrained:pong", *short)
    ours = Policy.load(Path("run/policy.safetensors")).weights
    for name, weight in Policy.load(pretrained_policies()["pong"]).weights.items():
        np.testing.assert_array_equal(ours[name], weight)


def test_another_game_is_answered_with_the_list():
    assert "pretrained:breakout, " in dqn("evaluate", "checkpoint=pretrained:../boxing")
