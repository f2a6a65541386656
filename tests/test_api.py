import logging
import os
import signal
import threading
from pathlib import Path

import hydra
import nbformat
import numpy as np
import psutil
import pytest
import torch
from hydra.core.global_hydra import GlobalHydra
from nbclient import NotebookClient

from dqn import api
from dqn.errors import ConfigError

from running import CARTPOLE, ROOT, atari, signal_at, summary


def process_state():
    return {
        "children": psutil.Process().children(recursive=True),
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


def test_an_interrupt_saves_and_is_a_keyboard_interrupt():
    with signal_at(150, signal.SIGINT), pytest.raises(KeyboardInterrupt):
        api.train(*CARTPOLE, "run_dir=run")
    assert summary("run")["saved_step"] == 150


def test_the_example_notebook_runs(monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", os.getcwd())
    notebook = nbformat.read(ROOT / "examples/tour.ipynb", 4)
    NotebookClient(notebook, timeout=300, kernel_name="python3").execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 3
    assert "The loaded policy scored" in outputs[-1].text
