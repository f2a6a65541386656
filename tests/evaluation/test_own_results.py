"""Evaluation and export give no stale score, and change only their own files."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import onnx
import pytest

from dqn.evaluation.command import evaluate
from dqn.runs.evaluations import kept_paths, read_kept
from dqn.runs.policy import open_policy
from dqn.settings import EvaluateSettings

from policies import make_policy
from running import SMALL, dqn, run

EVALUATE = ["evaluate", "checkpoint=policy.safetensors", "episodes=2"]
PAYING = """
import scored_envs
class Paying(scored_envs.Short):
    def pay(self, action):
        return {}
"""


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_an_edited_env_is_scored_again(monkeypatch, capsys):
    def means(*keys):
        assert dqn("evaluate", "checkpoint=runs", "trust=true", "jobs=1", *keys) == 0
        return [read_kept(path).mean for path in kept_paths(Path("runs/a/b"))]

    def write_env(pay):
        Path("paying_env.py").write_text(PAYING.format(pay))
        sys.modules.pop("paying_env", None)

    monkeypatch.setattr(sys, "path", list(sys.path))
    write_env(1)
    keys = ["runner.total_steps=10", "runner.final_eval_episodes=30", "run_dir=runs/a/b"]
    run("env=gym", "env.id=paying_env:Paying-v0", *SMALL, *keys)
    assert means() == [2]
    assert "of which 1 already" in capsys.readouterr().out
    write_env(10)
    assert means() == [20]
    assert "code has changed" in capsys.readouterr().out
    write_env(100)
    assert means("episodes=3") == [200]  # a report would prefer a result with more episodes
    aside = Path("runs/a/b/evaluations/default/outdated").iterdir()
    assert sorted(read_kept(path).mean for path in aside) == [2, 20]


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("evaluation.json", EVALUATE),
        ("game-1.gif", [*EVALUATE, "gif=true"]),
        ("game-2.mp4", [*EVALUATE, "video=true", "video_episodes=2"]),
        ("policy.onnx", ["export", "checkpoint=policy.safetensors"]),
    ],
)
def test_a_file_of_the_users_is_refused_before_any_work(name, command):
    make_policy("env=cartpole")
    Path(name).write_text("mine")
    assert f"has {name}, which dqn {command[0]} did not write" in dqn(*command)
    assert Path(name).read_text() == "mine"
    assert {path.name for path in Path().iterdir()} == {name, "policy.safetensors"}


def test_a_result_is_replaced_unless_it_was_edited():
    make_policy("env=cartpole")
    earlier = {"format_version": 1, "policy_steps": 0, "scores": [9]}  # which no record names
    Path("evaluation.json").write_text(json.dumps(earlier))
    assert dqn(*EVALUATE) == dqn(*EVALUATE, "seed=1") == 0
    noted = json.dumps(json.loads(Path("evaluation.json").read_text()) | {"note": "mine"})
    for path in (Path("evaluation.json"), kept_paths(Path())[-1]):
        path.write_text(noted)
    assert "changed since" in dqn(*EVALUATE, "seed=1")
    Path("evaluation.json").unlink()
    assert dqn(*EVALUATE, "seed=1") == 0
    assert [path.read_text() for path in Path().glob("evaluations/*/outdated/*")] == [noted]


def test_an_export_from_before_the_record_is_replaced():
    make_policy("env=cartpole")
    earlier = onnx.ModelProto()
    onnx.helper.set_model_props(earlier, {"format_version": "1", "game": "a", "policy_steps": "0"})
    onnx.save(earlier, "policy.onnx")
    assert dqn("export", "checkpoint=policy.safetensors") == 0
    assert onnx.load("policy.onnx").graph.node


def test_a_policy_that_training_replaces_is_scored_under_its_own_checksum(monkeypatch):
    def opened_and_replaced(path, trust):
        policy = open_policy(path, trust)
        replace(policy, steps=7).save(path)
        return policy

    make_policy("env=cartpole")
    monkeypatch.setattr("dqn.evaluation.command.open_policy", opened_and_replaced)
    assert (
        evaluate(EvaluateSettings(checkpoint="policy.safetensors", episodes=1))["policy_steps"] == 7
    )


def test_evaluations_at_once_leave_whole_files():
    def score(seed):
        return evaluate(EvaluateSettings(checkpoint="policy.safetensors", episodes=1, seed=seed))

    make_policy("env=cartpole")
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(score, [0, 0, 1, 1]))
    assert json.loads(Path("evaluation.json").read_text()) in results
    assert [read_kept(path).seed for path in kept_paths(Path())] == [0, 1]
