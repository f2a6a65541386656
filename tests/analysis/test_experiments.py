"""A report neither averages different experiments nor drops one as a duplicate."""

import sys
from functools import partial
from pathlib import Path

import gymnasium
import pytest
from shaped_envs import TINY, Shaped

from dqn import api
from dqn.runs.checkpoint import CheckpointStore

from made_runs import make_run
from reports import study

BRIEF = [*TINY, "runner.total_steps=60", "runner.final_eval_episodes=1"]


class Paying(gymnasium.RewardWrapper):
    def __init__(self, pay):
        super().__init__(Shaped())
        self.pay = pay

    def reward(self, reward):
        return self.pay


def finals():
    found = study()
    assert not [flag for flag in found.flags if flag.kind == "duplicate"]
    return {c.variant.name: [one.mean for one in c.scores("final_evaluation")] for c in found.cells}


def test_objects_with_other_arguments_are_other_variants():
    for pay, seed in ((1, 0), (1, 1), (9, 0)):
        api.train(*BRIEF, f"seed={seed}", f"run_dir=runs/{pay}-{seed}", env=partial(Paying, pay))
    assert sorted(finals().values()) == [[7, 7], [63]]
    assert all("objects.env=" in name for name in finals())


def test_an_edited_env_is_another_variant(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    for name in ("before", "after"):
        Path("edited_env.py").write_text(
            f"import gymnasium, shaped_envs  # {name}\n"
            "gymnasium.register('Edited-v0', shaped_envs.Shaped)"
        )
        sys.modules.pop("edited_env", None)  # or the code that ran would be the same
        api.train("env=gym", "env.id=edited_env:Edited-v0", *BRIEF, f"run_dir=runs/{name}")
    assert ["code of edited_env=" in name for name in finals()] == [True, True]


def test_games_with_code_of_their_own_stay_one_variant(monkeypatch):
    make_run("a", "A-v0", 0, 1)
    make_run("b", "B-v0", 0, 1)
    monkeypatch.setattr(CheckpointStore, "fingerprints", lambda store: {repr(store): "0"})
    assert len(study().variants) == 1


def test_a_run_whose_code_was_edited_on_the_way_is_kept_apart():
    make_run("a", "A-v0", 0, 1)
    make_run("b", "A-v0", 1, 9, not_exact_because=["step 500: the code of my_env changed"])
    assert finals() == {"dqn": [1], "dqn, code of my_env at first=other": [9]}


@pytest.mark.parametrize(
    ("seeds", "expected"),
    [
        ({"a/0": 0, "a/1": 1}, {"dqn": [0, 1]}),
        ({"a/0": 0, "a/1": 1, "b/2": 2}, {"dqn, folder=a": [0, 1], "dqn, folder=b": [2]}),
        ({"a": 0, "b": 0}, {"dqn, folder=a": [0], "dqn, folder=b": [1]}),
    ],
)
def test_objects_that_cannot_be_compared_are_pooled_only_within_one_name(seeds, expected):
    for score, (name, seed) in enumerate(seeds.items()):
        make_run(name, "A-v0", seed, score, settings={"objects": {"env": "0123abcd?"}})
    assert finals() == expected
