"""Runs that learn from a data set or from demonstrations."""

import re
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from unit_envs import Fork

from dqn import api
from dqn.config.load import load_settings
from dqn.errors import ConfigError, DqnError
from dqn.training.session import train
from dqn.training.supervisor import RunSupervisor

from logs import OFFLINE, episode, fork_table, write
from running import (
    CARTPOLE,
    ROOT,
    assert_same_run,
    dqn,
    same_arrays,
    scalars,
    signal_at,
    summary,
    weights,
)

BRIEF = [*OFFLINE, "runner.total_steps=300", "runner.iteration_steps=300", "agent.batch_size=32"]
BRIEF += [
    "agent.optimizer.learning_rate=1e-2",
    "agent.optimizer.decay_steps=300",
    "agent.gamma=0.9",
]
BRIEF += ["agent.policy_average_updates=20"]
PLACES = np.eye(7, dtype=np.float32)


def run(*overrides):
    return train(load_settings(overrides))


@pytest.mark.parametrize(("agent", "road"), [("cql", 0), ("bcq", 0), ("cloning", 1), ("pqn", 0)])
def test_the_better_road_is_found_where_cloning_takes_the_usual_one(agent, road):
    more = ["agent.network.bcq_threshold=0.1"] * (agent == "bcq")
    trained = api.train(f"agent={agent}", *BRIEF, *more, dataset=fork_table())
    policy = api.load_policy(trained)
    assert policy.step(PLACES[0]) == road
    due = [0.25, 0.75] if agent == "cloning" else [0.81 * 19, 0.81 * 11]
    if agent != "pqn":  # nothing holds it to the one action that the data has further on
        assert policy.q_values(PLACES[0]) == pytest.approx(due, rel=0.15)
        assert policy.act(PLACES[[1, 2, 4, 5]]).tolist() == [0] * 4
    (played,) = api.load_policy(trained, env=Fork).evaluate(1, epsilon=0)
    assert played.score == (19, 11)[road]


@pytest.mark.parametrize("agent", ["cql", "bcq"])
def test_the_weights_do_not_depend_on_the_rewards_unit(agent):
    found = [
        weights(api.train(f"agent={agent}", *OFFLINE, dataset=fork_table(unit)).folder)
        for unit in (1.0, 2.0**-20, 2.0**20)
    ]
    scales = [float(one.pop("value_scale.scale")) for one in found]
    assert scales == [scales[0] * unit for unit in (1.0, 2.0**-20, 2.0**20)]
    assert same_arrays(found[0], found[1])
    assert same_arrays(found[0], found[2])


def test_without_an_env_it_measures_held_out_episodes_and_still_exports(capsys):
    assert dqn("train", write(), *OFFLINE, "agent=bcq", "run_dir=run") == 0
    printed, found = capsys.readouterr().out, summary("run")
    assert "30 updates" in printed
    assert f"logged action in {found['held_out_agreement']:.1%}" in printed
    assert (found["steps"], found["updates"], found["eval_score"]) == (30, 30, None)
    assert scalars("run")["HeldOut/Loss"][-1][1] == pytest.approx(found["held_out_loss"])
    assert api.load_replay("run").size == 49 - 5  # the fifth episode is held out

    shutil.rmtree("datasets")
    assert dqn("export", "checkpoint=run") == 0
    seen = episode(20).observations
    outputs = onnxruntime.InferenceSession("run/policy.onnx").run(None, {"observations": seen})
    assert outputs[1].tolist() == [api.load_policy("run").step(one) for one in seen]
    assert "without an env to play in" in dqn("evaluate", "checkpoint=run")


@pytest.mark.parametrize(
    "more",
    [
        ["env=cartpole", "runner.eval_episodes=1", "runner.final_eval_episodes=0"],
        ["agent=rainbow", "buffer.prefetch=true"],
        ["agent=pqn"],
        ["agent.network.memory=gru", "agent.unroll.steps=4", "agent.unroll.burn_in=2"],
    ],
)
def test_a_resume_is_exact(more):
    command = [write(), *OFFLINE, *more]
    run(*command, "run_dir=whole")
    run(*command, "run_dir=parts", "runner.total_steps=15")
    with signal_at(22, 15), pytest.raises(BaseException, match="SIGTERM"):
        run("resume=parts", "runner.total_steps=30")
    assert run("resume=parts")["exact"]
    assert_same_run("parts", "whole")
    assert not list(Path("parts/checkpoints/replay").iterdir())


def test_changed_data_is_another_run(capsys):
    command = ["train", write(), *OFFLINE, "name=mine"]
    assert dqn(*command) == dqn(*command) == 0
    assert capsys.readouterr().out.count("already finished") == 1
    (first,) = Path("outputs/mine").iterdir()
    shutil.move("datasets/log-v0", "moved")
    write(episodes=[episode(seed=seed, terminated=False) for seed in range(10)])
    assert dqn(*command) == 0
    assert len(list(Path("outputs/mine").iterdir())) == 2
    go_on = ["train", f"resume={first}", "runner.total_steps=31"]
    assert "is not the data that this run has learned from" in dqn(*go_on)
    assert dqn(*go_on, "dataset=moved") == 0


def test_a_table_resumes_from_python_alone():
    first = api.train(*OFFLINE, dataset=fork_table())
    go_on = [f"resume={first.folder}", "runner.total_steps=31"]
    assert "only Python can go on" in dqn("train", *go_on)
    with pytest.raises(DqnError, match="is not the data"):
        api.train(*go_on, dataset=fork_table(2.0))
    assert api.train(*go_on, dataset=fork_table()).summary["exact"]


def test_a_sweep_becomes_a_report(capsys):
    command = [write(), *OFFLINE, "env=cartpole", "runner.eval_episodes=1", "name=both"]
    assert dqn("train", "-m", *command, "agent=cql,cloning", "runner.final_eval_episodes=1") == 0
    capsys.readouterr()
    assert dqn("report", "runs=outputs/both") == 0
    assert {"cql", "cloning"} <= set(capsys.readouterr().out.split())


def test_an_offline_run_is_a_warm_start(capsys):
    offline = api.train(*BRIEF, dataset=fork_table())
    settings = api.configure(
        "agent.network.dueling=true",
        "agent.network.hidden_units=16",
        f"warm_start={offline.folder}",
        env=Fork,
    )
    due = api.load_policy(offline).q_values(PLACES)
    assert np.array_equal(api.make_agent(settings).online.q_values(PLACES), due)


def test_values_begin_at_the_returns_of_the_data():
    table = {"observation": np.zeros(50), "action": [0, 1] * 25, "reward": np.full(50, -700.0)}
    table |= {"terminated": np.zeros(50), "truncated": np.arange(50) % 10 == 9}
    settings = api.configure("agent.gamma=0.95", dataset=table)
    agent = api.make_agent(settings, api.make_replay(settings))
    assert agent.online.q_values(np.zeros((1, 1), "f4")) == pytest.approx(-14_000, rel=0.2)


def test_keys_of_play_are_reported(capsys):
    idle = ["agent.epsilon.end=0.5", "runner.num_envs=3", "buffer.capacity=9", "data.share=0.5"]
    assert dqn("train", write(), *OFFLINE, *idle) == 0
    printed = capsys.readouterr().out
    assert all(f"{key.partition('=')[0]} has no effect" in printed for key in idle)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["dataset=log-v0", "runner.eval_episodes=2"], "no env to evaluate in"),
        (["dataset=log-v0", "demonstrations=log-v0"], "Keep one"),
        (["dataset=log-v0", "agent=bcq", "agent.target.rule=max"], "rule=double"),
        (["dataset=log-v0", "agent.rewards.shaping.potential=unit_envs.five"], "would lack them"),
        (["env=cartpole", "agent=cloning"], "Add dataset=ID"),
        (["env=cartpole", "agent=pqn", "demonstrations=log-v0"], "needs a replay"),
        (["env=cartpole", "agent.network.memory=gru", "demonstrations=log-v0"], "memory=gru"),
        (["env=acrobot", "demonstrations=log-v0"], "and Acrobot-v1 has"),
    ],
)
def test_what_cannot_work_is_refused(overrides, message):
    write()
    with pytest.raises(ConfigError, match=message):
        run(*overrides)


SHOWN = [*CARTPOLE, "demonstrations=log-v0", "data.pretrain_updates=20", "buffer=prioritized"]


@pytest.mark.parametrize("plus", ["", "+", "++"])
def test_the_terms_that_recorded_play_brings_take_their_keys(plus):
    assert (
        dqn("train", write(), *OFFLINE, f"{plus}agent.loss_terms.cql.weight=0.5", "run_dir=r") == 0
    )
    assert api.load_settings("r").agent.loss_terms["cql"].weight == 0.5
    shown = load_settings([*SHOWN, f"{plus}agent.loss_terms.margin.options.margin=0.5"])
    assert shown.agent.loss_terms["margin"].options == {"margin": 0.5}


def test_demonstrations_come_first_and_stay():
    class Watch(api.LossTerm):
        seen = []  # noqa: RUF012

        def forward(self, inputs):
            batch = inputs.batch
            if batch.demonstrated is not None:
                self.seen.append(batch.demonstrated.sum().item())
                assert (batch.demonstrated == (batch.rewards < 1)).all()  # CartPole pays 1
            return 0 * batch.rewards

    write()
    trained = api.train(*SHOWN, loss_terms=[Watch])
    assert Watch.seen == [8] * 20 + [2] * (trained.summary["updates"] - 20)
    assert trained.summary["updates"] == 20 + (600 - 100) // 8
    assert "Loss/margin" in scalars(trained.folder)


def test_a_stop_while_it_learns_from_demonstrations_alone_resumes_exactly(monkeypatch):
    write()
    command = [*SHOWN, "buffer.prefetch=true", "runner.total_steps=200"]
    run(*command, "run_dir=whole")
    with monkeypatch.context() as patch:
        patch.setattr(RunSupervisor, "out_of_time", lambda self: self.runner.agent.updates == 7)
        assert run(*command, "run_dir=parts")["updates"] == 7
    with signal_at(150, 15), pytest.raises(BaseException, match="SIGTERM"):
        run("resume=parts")
    run("resume=parts")
    assert_same_run("parts", "whole")


def test_a_table_is_evaluated_in_an_env_from_python():
    trained = api.train(*OFFLINE, "data.held_out=0.2", dataset=fork_table(), env=Fork)
    assert trained.summary["eval_score"] in (19, 11)
    assert trained.summary["held_out_loss"] > 0


def test_the_example_goes_from_a_log_to_a_file(monkeypatch):
    page, real = (ROOT / "docs/offline.md").read_text("utf-8"), api.train
    header, *rows = re.search(r"```text\n(.*?)```", page, re.S)[1].splitlines()
    Path("log.csv").write_text("\n".join([header, *[*rows, "150,75,3,-270,0,1"] * 9]))
    monkeypatch.setattr(api, "train", lambda *given, **parts: real(*given, *OFFLINE, **parts))
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], names := {})
    seen = {"observations": np.float32([[180, 50]])}
    _, actions = onnxruntime.InferenceSession("shop.onnx").run(None, seen)
    assert actions.tolist() == [names["policy"].step([180, 50])]
