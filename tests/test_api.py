import copy
import json
import logging
import os
import re
import signal
import threading
from dataclasses import replace
from pathlib import Path

import hydra
import nbformat
import numpy as np
import pytest
import torch
from hydra.core.global_hydra import GlobalHydra
from nbclient import NotebookClient

from dqn import api
from dqn.agent import Agent
from dqn.agent.transfer import to_device
from dqn.errors import ConfigError, DqnError

import forked
from running import CARTPOLE, ROOT, SMALL, atari, same_arrays, signal_at, summary


def process_state():
    return {
        "children": forked.children(recursive=True),
        "threads": (threading.active_count(), torch.get_num_threads()),
        "hydra": GlobalHydra.instance().is_initialized(),
        "handlers": (list(logging.getLogger("dqn").handlers), signal.getsignal(signal.SIGINT)),
        "random": (torch.get_rng_state().tolist(), np.random.get_state()[2]),
        "folder": os.getcwd(),
    }


def test_a_cell_run_twice_gives_the_same_and_leaves_nothing():
    def cell():
        overrides = [*atari("breakout"), "runner.workers=1", "runner.total_steps=200"]
        settings = api.configure(*overrides)
        envs, replay = api.make_envs(settings), api.make_replay(settings)
        api.collect(envs, replay, 60)
        loss = api.make_agent(settings, replay).update(replay.sample(8)).loss.item()
        run = api.train(*overrides)
        return (
            loss,
            run.episodes()["score"].tolist(),
            api.load_policy(run).q_values(envs.observations).tolist(),
        )

    before = process_state()
    assert cell() == cell()
    assert process_state() == before


def test_the_callers_own_hydra_stays():
    Path("own.yaml").write_text("a: 1")
    with hydra.initialize_config_dir(os.getcwd(), version_base="1.3"):
        assert api.configure("env=breakout seed=3").seed == 3
        assert hydra.compose("own").a == 1


def test_a_policy_acts_on_one_observation_or_many():
    policy = api.load_policy(api.train(api.configure(*CARTPOLE)).folder / "best.safetensors")
    observations = policy.make_envs(3).observations
    actions = policy.act(observations)
    assert actions.tolist() == [policy.act(one) for one in observations]
    assert np.array_equal(actions, policy.network(torch.from_numpy(observations)).argmax(1))
    with pytest.raises(ConfigError, match=r"takes float32 \(4,\)"):
        policy.act(np.zeros((2, 5)))


def test_an_agent_takes_a_warm_start():
    run = api.train(*CARTPOLE, "runner.total_steps=200")
    agent = api.make_agent(api.configure(*CARTPOLE, f"warm_start={run.folder}"))
    observations = np.ones((1, 4), np.float32)
    assert np.array_equal(
        agent.online.q_values(observations), api.load_policy(run).q_values(observations)
    )


def test_collecting_again_joins_no_steps_that_were_apart():
    settings = api.configure(*CARTPOLE, "agent.n_step=3", "runner.num_envs=1")
    envs, replay = api.make_envs(settings), api.make_replay(settings)
    api.collect(envs, replay, 4)
    api.collect(api.make_envs(settings), replay, 3, api.make_agent(settings))
    batch = replay.gather(replay.order())
    assert batch.truncated.tolist() == [False, False, True, True, False]
    assert np.array_equal(batch.states[4], batch.states[0])


@pytest.mark.parametrize("move", ["step", "reset", "collect elsewhere", "add to the replay"])
def test_collecting_after_a_move_cuts_the_episode_off(move):
    settings = api.configure(*CARTPOLE, "agent.n_step=3", "runner.num_envs=1")
    envs, replay, action = api.make_envs(settings), api.make_replay(settings), np.array([0])
    api.collect(envs, replay, 2)
    {
        "step": lambda: envs.step(action),
        "reset": envs.reset,
        "collect elsewhere": lambda: api.collect(envs, api.make_replay(settings), 1),
        "add to the replay": lambda: replay.add(action, api.make_envs(settings).step(action)),
    }[move]()
    observations = envs.observations
    api.collect(envs, replay, 3)
    batch = replay.gather(replay.order())
    assert batch.truncated[-3:].tolist() == [True, True, False]
    assert np.array_equal(batch.states[-1:], observations)


@pytest.mark.parametrize("with_agent", [False, True], ids=["random", "agent"])
@pytest.mark.parametrize(
    "overrides", [[*CARTPOLE, "agent.n_step=3"], [*CARTPOLE, "agent=pqn"], atari("breakout")]
)
def test_many_small_collections_equal_one_large_one(overrides, with_agent):
    settings = api.configure(*overrides)

    def collected(*calls):
        envs, replay = api.make_envs(settings), api.make_replay(settings)
        agent = api.make_agent(settings) if with_agent else None
        episodes = [e for steps in calls for e in api.collect(envs, replay, steps, agent, 0.5, 7)]
        return vars(replay.gather(replay.order())), replay.frames.end, episodes

    # There are two envs, so an odd count is no whole number of vector steps.
    (small, *small_rest), (large, *large_rest) = collected(*[2, 1, 1, 0, 3, 5] * 8), collected(96)
    assert same_arrays(small, large)
    assert small_rest == large_rest


def test_another_seed_gives_other_random_play():
    settings = api.configure(*CARTPOLE, "agent.n_step=1")

    def actions(second_seed):
        envs, replay = api.make_envs(settings), api.make_replay(settings)
        api.collect(envs, replay, 20)
        api.collect(envs, replay, 40, seed=second_seed)
        return replay.gather(replay.order()).actions.tolist()

    assert actions(0) != actions(1)


@pytest.mark.parametrize("env", ["cartpole", "breakout"])
def test_pqn_makes_the_updates_of_the_real_loop(env, monkeypatch):
    """Two rollouts of 80 steps, each gone through twice in batches of 32, which leaves a rest."""
    overrides = [
        f"env={env}",
        "agent=pqn",
        *SMALL,
        "runner.warmup_steps=0",
        "runner.total_steps=162",
    ]
    overrides += ["buffer.rollout_steps=40", "agent.batch_size=32", "agent.steps_per_update=20"]
    overrides += ["agent.gamma=0.9", "buffer.trace_lambda=0.8", "runner.eval_episodes=0"]
    overrides += ["runner.workers=0", *["agent.network.encoder=small"] * (env != "cartpole")]
    settings = api.configure(*overrides)
    actions, updates, act, update = [], [], Agent.act, Agent.update

    def recording_update(agent, batch, step, apply):
        result = update(agent, batch, step, apply)
        updates.append((step, result.loss.item(), copy.deepcopy(agent.online.weights())))
        return result

    with monkeypatch.context() as patch:
        patch.setattr(
            Agent, "act", lambda *given, **more: actions.append(act(*given, **more)) or actions[-1]
        )
        patch.setattr(Agent, "update", recording_update)
        api.train(settings)
    # The loop learns while the envs step, so its first rollout lacks the last vector step.
    assert [step for step, _, _ in updates] == [78] * 4 + [158] * 4

    envs, replay = api.make_envs(settings), api.make_replay(settings)
    agent = api.make_agent(settings)
    agent.act = lambda *_, **__: actions.pop(0)
    for step, loss, weights in updates:
        api.collect(envs, replay, step - replay.windows.end, agent)
        assert agent.update(replay.sample(32), step).loss.item() == loss
        assert same_arrays(agent.online.weights(), weights)


def test_each_pass_over_a_rollout_draws_every_step_once_in_a_new_order():
    settings = api.configure(*CARTPOLE, "agent=pqn")
    replay = api.make_replay(settings)
    api.collect(api.make_envs(settings), replay, 100)
    first, second = np.reshape([replay.sample(16).ids for _ in range(8)], (2, 64)).tolist()
    assert sorted(first) == sorted(second) == list(range(36, 100))
    assert sorted(first) != first != second


def test_pqn_refuses_a_batch_whose_returns_it_cannot_know():
    settings = api.configure(*CARTPOLE, "agent=pqn")
    envs, replay = api.make_envs(settings), api.make_replay(settings)
    api.collect(envs, replay, 64)
    agent, batch = api.make_agent(settings, replay), replay.sample(8)
    edited = replace(batch, rewards=2 * batch.rewards)
    for plain in (replay.gather(replay.order()), edited, to_device(batch, agent.device)):
        with pytest.raises(DqnError, match="holds plain transitions"):
            agent.update(plain)
    api.collect(envs, replay, 2)
    with pytest.raises(DqnError, match="Sample again"):
        agent.update(batch)
    with pytest.raises(ValueError, match="Cannot draw 65"):
        replay.sample(65)
    assert agent.updates == 0

    taken = agent.online.q_values(batch.states)[np.arange(8), batch.actions]
    result = agent.update(replace(edited, discounts=0 * batch.discounts))
    errors = result.td_errors * agent.online.value_scale.scale
    np.testing.assert_allclose(errors, edited.rewards - taken, atol=1e-6)


def test_an_interrupt_saves_and_is_a_keyboard_interrupt():
    with signal_at(150, signal.SIGINT), pytest.raises(KeyboardInterrupt):
        api.train(*CARTPOLE, "run_dir=run")
    assert summary("run")["saved_step"] == 150


def test_the_example_notebook_runs(monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", os.getcwd())
    notebook = nbformat.read(ROOT / "examples/tour.ipynb", 4)
    stored = json.dumps([cell.get("outputs") for cell in notebook.cells])
    assert (stored.count("image/png"), stored.count("image/gif")) == (3, 1)
    for cell in notebook.cells:
        cell.source = re.sub(r"steps=(\d+)", lambda n: f"steps={int(n[1]) // 4}", cell.source)
    NotebookClient(notebook, timeout=300, kernel_name="python3").execute()
    outputs = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])
    ]
    assert sum("image/png" in output for output in outputs) == 2
    run, film = notebook.cells[-3].outputs, notebook.cells[-1].outputs
    assert "[Iteration" not in str(run)
    assert sum(output.output_type == "display_data" for output in run) == 1
    assert re.search(
        "finished, 10,016 steps.*Evaluation score.*image/png", run[-1].data["text/html"], re.S
    )
    assert "image/gif" in film[-1].data["text/html"]
