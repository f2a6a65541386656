"""Different experiments are never taken for one, and no preset's env reaches another."""

import csv
import importlib
import json
import sys
import threading
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from shaped_envs import TINY, Shaped

from dqn import api
from dqn.errors import ConfigError
from dqn.settings import differences
from dqn.support.object_digests import UNSURE, Digests

from running import dqn, stop_at, summary

BRIEF = [*TINY, "runner.total_steps=60", "runner.final_eval_episodes=1", "name=a"]
SOURCE = """
import gymnasium, shaped_envs

class Paying(shaped_envs.Shaped):
    def __init__(self, level=None):
        super().__init__()

    def step(self, action):
        import my_prices

        observation, _, *rest = super().step(action)
        return observation, my_prices.PRIZE, *rest
"""


class Flat(gymnasium.RewardWrapper):
    def __init__(self, pay=1):
        super().__init__(Shaped())
        self.pay = pay

    def reward(self, reward):
        return self.pay


@dataclass
class Bonus:
    size: object

    def __call__(self, transitions):
        return -self.size * np.ones(len(transitions.actions))


class Counting(api.Callback):
    def __init__(self):
        self.episodes = 0

    def on_episode_end(self, run, episode):
        self.episodes += 1

    def state_dict(self):
        return {"episodes": self.episodes}

    def load_state_dict(self, state):
        self.episodes = state["episodes"]


def local_class(pay):
    class Local(Flat):
        @property
        def prize(self):
            return pay

    return Local


def in_a_notebook(pay):
    cell = {"__name__": "__main__", "Flat": Flat, "PAY": pay}
    exec("def make(): return [Flat(PAY) for _ in range(1)][0]", cell)
    return cell["make"]


@pytest.mark.parametrize(
    "make",
    [
        lambda pay: partial(Flat, pay=pay),
        lambda pay: lambda: Flat(pay),
        lambda pay: lambda pay=pay: Flat(pay),
        lambda pay: eval(f"lambda: Flat({pay})"),
        lambda pay: eval(f"lambda a, b: a {'+-'[pay - 1]} b"),
        lambda pay: Bonus(pay).__call__,
        lambda pay: Bonus({"prices": [np.arange(2000) == 1000 + pay], "where": {Path("a"), "b"}}),
        lambda pay: Bonus(torch.full((2,), pay)),
        Bonus,
        local_class,
        in_a_notebook,
    ],
)
def test_objects_differ_if_and_only_if_their_arguments_do(make):
    first, again, other = (Digests().of(make(pay)) for pay in (1, 1, 2))
    assert first == again != other
    assert not first.endswith(UNSURE)


@pytest.mark.parametrize(
    "make", [threading.Lock, np.random.default_rng, partial(torch.nn.Linear, 2, 2)]
)
def test_what_cannot_be_compared_is_marked(make):
    first, again = (Digests().of(Bonus([make()])) for _ in range(2))
    assert first == again
    assert first.endswith(UNSURE)


def test_other_arguments_give_another_run_and_another_row_of_the_report(capsys):
    runs = [api.train(*BRIEF, env=partial(Flat, pay=pay)) for pay in (1, 9, 1)]
    assert [run.summary["eval_score"] for run in runs] == [7, 63, 7]
    assert runs[0].folder == runs[2].folder != runs[1].folder
    assert capsys.readouterr().out.count("already finished") == 1
    with pytest.raises(ConfigError, match=r"would change objects\.env"):
        api.train(*BRIEF, f"run_dir={runs[0].folder}", env=partial(Flat, pay=2))

    assert dqn("report", "runs=outputs/a", "output=report") == 0
    with Path("report/runs.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["counted"] for row in rows] == ["yes", "yes"]
    assert rows[0]["variant"] != rows[1]["variant"]


def test_a_resume_with_other_arguments_is_not_exact():
    run = api.train(*BRIEF, env=Flat, reward_terms=[Bonus(5)])
    more = (f"resume={run.folder}", "runner.total_steps=70")
    (reason,) = api.train(*more, env=Flat, reward_terms=[Bonus(6)]).summary["not_exact_because"]
    assert reason == "step 60: objects.reward_terms_Bonus changed"


def test_what_training_did_to_an_object_makes_no_other_experiment():
    scores = []

    class Keep(api.Callback):
        def on_episode_end(self, run, episode):
            scores.append(episode.score)

    counting = Counting()
    first = api.train(*BRIEF, env=Flat, callbacks=[Keep(), counting])
    assert scores
    assert api.train(*BRIEF, env=Flat, callbacks=[Keep(), counting]).folder == first.folder
    with pytest.raises(ConfigError, match="This Counting holds the state that an earlier run left"):
        api.train(*BRIEF, "seed=1", env=Flat, callbacks=[Keep(), counting])


def test_a_repeated_call_is_refused_where_there_is_no_telling():
    def env(lock=threading.Lock()):  # noqa: B008
        return Flat()

    run = api.train(*BRIEF, env=env)
    with pytest.raises(ConfigError, match=r"no telling(.|\n)*resume="):
        api.train(*BRIEF, env=env)
    assert api.train(f"resume={run.folder}", "runner.total_steps=70", env=env).summary["exact"]


@pytest.fixture
def my_env(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("my_env.py").write_text(SOURCE)
    Path("my_prices.py").write_text("PRIZE = 1")
    yield
    gymnasium.registry.pop("Paying-v0", None)
    for name in ("my_env", "my_prices"):
        sys.modules.pop(name, None)


@pytest.mark.usefixtures("my_env")
@pytest.mark.parametrize("edited", ["the code of my_prices", "the value of LEVEL"])
def test_a_repeated_command_gives_no_score_from_before_an_edit(edited, monkeypatch):
    command = ["train", "env=gym", "env.id=my_env:Paying-v0", *BRIEF, "run_dir=run"]
    command.append("+env.kwargs.level=${oc.env:LEVEL}")
    monkeypatch.setenv("LEVEL", "easy")
    assert dqn(*command) == dqn(*command) == 0
    del sys.modules["my_prices"]  # as in a new process, which has made no env yet
    if "LEVEL" in edited:
        monkeypatch.setenv("LEVEL", "hard")
    else:
        Path("my_prices.py").write_text("PRIZE = 100")
    assert f"holds a run from before {edited} changed" in dqn(*command)
    assert dqn("train", "resume=run", "runner.total_steps=70", "trust=true") == 0
    assert f"step 60: {edited} changed" in summary("run")["not_exact_because"]


@pytest.mark.usefixtures("my_env")
def test_an_edit_behind_a_notebooks_lambda_is_noticed():
    cell = {"__name__": "__main__"}
    exec("from my_env import Paying\nmake = lambda: Paying()", cell)
    api.train(*BRIEF, env=cell["make"])
    Path("my_env.py").write_text(SOURCE.replace("my_prices.PRIZE", "2"))
    with pytest.raises(ConfigError, match="from before the code of my_env changed"):
        api.train(*BRIEF, env=cell["make"])


@pytest.mark.usefixtures("my_env")
def test_a_run_on_a_module_that_was_not_reloaded_is_not_taken_for_one_on_the_edited_code():
    command = ["env=gym", "env.id=my_env:Paying-v0", *BRIEF]
    api.train(*command)
    Path("my_prices.py").write_text("PRIZE = 100")
    assert api.train(*command, "name=b").summary["eval_score"] == 7
    importlib.reload(sys.modules["my_prices"])
    with pytest.raises(ConfigError, match="from before the code of my_prices changed"):
        api.train(*command, "name=b")


def test_an_edit_to_an_env_that_a_notebook_registers_is_noticed(monkeypatch):
    def define(pay):
        cell = {"__name__": "__main__", "Flat": Flat}
        exec(f"class Mine(Flat):\n def reward(self, _): return {pay}", cell)
        monkeypatch.setattr(sys.modules["__main__"], "Mine", cell["Mine"], raising=False)

    spec = gymnasium.envs.registration.EnvSpec("Mine-v0", "__main__:Mine")
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    define(1)
    command = ["env=gym", "env.id=Mine-v0", *BRIEF]
    assert api.train(*command).folder == api.train(*command).folder
    define(2)
    with pytest.raises(ConfigError, match="from before the code of __main__:Mine changed"):
        api.train(*command)


def test_a_finished_run_is_not_taken_for_one_from_its_sources_later_weights():
    api.train(*BRIEF, "run_dir=source", env=Flat)
    command = [*BRIEF, "warm_start=source"]
    assert api.train(*command, env=Flat).folder == api.train(*command, env=Flat).folder
    api.train("resume=source", "runner.total_steps=80", env=Flat)
    with pytest.raises(ConfigError, match="from before the policy of warm_start= changed"):
        api.train(*command, env=Flat)


def test_a_command_names_the_run_that_another_release_left_unfinished(capsys):
    stop_at(20, "env=cartpole", *BRIEF)
    (earlier,) = Path("outputs/a").absolute().iterdir()
    stored = summary(earlier)
    stored["provenance"]["packages"]["dqn-atari"] = "0.0.1"
    (earlier / "summary.json").write_text(json.dumps(stored))
    capsys.readouterr()
    assert dqn("train", "env=cartpole", *BRIEF, "agent.gamma=0.5") == 0
    assert f"resume={earlier}\n" in capsys.readouterr().out


def test_an_env_from_python_gets_the_settings_of_env_gym():
    expected = api.configure("env=gym", "env.id=Acrobot-v1", "seed=3")
    assert list(differences(expected, api.configure("seed=3", env=Flat))) == ["env.id"]
    trained = api.train(api.configure(*BRIEF), env=Flat)
    assert api.load_settings(trained) == api.configure(*BRIEF, env=Flat)


@pytest.mark.parametrize("preset", ["cartpole", "minigrid"])
def test_a_preset_lends_its_budget_and_nothing_of_its_env(preset):
    settings = api.configure(f"env={preset}", "+env.kwargs.pay=9", "env.stack=2", env=Flat)
    assert settings.runner == api.configure(f"env={preset}").runner
    assert settings.env == api.configure("+env.kwargs.pay=9", "env.stack=2", env=Flat).env
    assert (settings.env.kwargs, settings.env.parts, settings.env.stack) == ({"pay": 9}, {}, 2)
    assert not settings.preprocessing.clip_rewards


def test_settings_for_another_env_that_cannot_be_composed_again_are_refused():
    with pytest.raises(ConfigError, match=r"for the env pong.*api\.configure"):
        api.train(api.configure(*BRIEF).model_copy(update={"seed": 1}), env=Flat)
    with pytest.raises(ConfigError, match="Keep one"):
        api.configure("env=pong", env=Flat)
