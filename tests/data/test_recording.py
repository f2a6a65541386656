"""`dqn record`, `api.record` and `dqn play record=`, read back through Minari itself."""

import os
import signal
from dataclasses import replace
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pytest
import torch

from dqn import api
from dqn.data import writer
from dqn.errors import DqnError

from logs import OFFLINE
from policies import make_constant_policy, make_policy
from running import ENVIRONMENT, dqn, python

RECORD = ["record", "checkpoint=policy.safetensors", "dataset=mine/log-v0"]


def test_a_recording_is_what_the_env_does():
    make_constant_policy(1, "env=cartpole")
    assert dqn(*RECORD, "steps=60", "epsilon=0.5") == 0
    dataset = minari.load_dataset("mine/log-v0")
    assert dataset.total_steps == 60
    assert list(minari.list_local_datasets()) == ["mine/log-v0"]
    env = dataset.recover_environment()
    for episode in dataset:
        env.reset()
        for at, action in enumerate(episode.actions):
            env.unwrapped.state = episode.observations[at]
            observation, reward, terminated, _, _ = env.step(action)
            assert observation == pytest.approx(episode.observations[at + 1], abs=1e-5)
            assert (reward, terminated) == (episode.rewards[at], episode.terminations[at])
        assert episode.truncations[-1] != episode.terminations[-1]
    assert 0.6 < np.concatenate([episode.actions for episode in dataset]).mean() < 0.9

    before = Path("datasets/mine/log-v0/data/main_data.hdf5").read_bytes()
    assert "never overwritten" in dqn(*RECORD, "steps=5")
    assert Path("datasets/mine/log-v0/data/main_data.hdf5").read_bytes() == before
    assert "no id for a data set" in dqn(*RECORD[:2], "dataset=../log-v0", "steps=5")
    assert "steps=N or episodes=N" in dqn(*RECORD[:2], "dataset=other-v0")


def test_atari_frames_are_stored_without_loss():
    game, seen = ["env=breakout", "preprocessing=cropped"], []  # its lost lives are terminal
    api.record(lambda stack: seen.append(stack) or 1, "game-v0", 70, env=api.configure(*game))
    dataset = minari.load_dataset("game-v0")
    assert np.array_equal(dataset[0].observations[:-1], np.array(seen)[:, -1])
    batch = api.make_replay(api.configure(*game, "dataset=game-v0")).gather(np.arange(70))
    assert np.array_equal(batch.states, seen)
    assert batch.terminated.sum() == dataset[0].infos["life_lost"].sum() > 0
    assert "other preprocessing: crop=" in dqn("train", "env=breakout", "dataset=game-v0")
    assert (
        dqn("train", *game, "dataset=game-v0", "agent=sprint", *OFFLINE, "runner.eval_episodes=0")
        == 0
    )


def test_an_env_that_reuses_its_array_and_then_fails():
    class Counter(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(0, 99, (1,), np.float32)
        action_space = gymnasium.spaces.Discrete(2, start=5)

        def reset(self, *, seed=None, options=None):
            self.count = np.zeros(1, np.float32)
            return self.count, {}

        def step(self, action):
            self.count += 1
            return self.count, 1.0 if self.count < 6 else np.nan, False, False, {}

    with pytest.raises(DqnError, match="not finite"):
        api.record(lambda _: 6, "count-v0", 10, epsilon=0, env=Counter)
    (episode,) = minari.load_dataset("count-v0")
    assert episode.observations.ravel().tolist() == [0, 1, 2, 3, 4, 5]
    assert episode.actions.tolist() == [6] * 5
    with pytest.raises(DqnError, match="The player gave 0, where an action from 5 to 6 is due"):
        api.record(lambda _: 0, "none-v0", 10, env=Counter)
    assert not Path("datasets/none-v0").exists()


def test_the_value_of_a_variable_stays_out_of_the_data_set(monkeypatch):
    monkeypatch.setenv("MAP", "8x8")
    settings = api.configure("env.id=FrozenLake-v1", "+env.kwargs.map_name=${oc.env:MAP}")
    folder = api.record(lambda _: 1, "lake-v0", 5, env=settings).folder
    assert "8x8" not in (folder / "data/metadata.json").read_text()


KILLED = """
import os, signal, sys
from minari.dataset._storages import hdf5_storage
from dqn import api
add = hdf5_storage._add_episode_to_group

def killing(columns, group, spaces=None):
    if group.name == "/episode_3":
        group.file.flush()
        os.kill(os.getpid(), signal.SIGKILL)
    add(columns, group, spaces)

hdf5_storage._add_episode_to_group = killing
api.record(lambda _: 1, "killed-v0", 1000, env="CartPole-v1")
"""


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="It needs that signal.")
def test_a_kill_in_the_middle_of_a_write_loses_only_that_episode():
    Path("killed.py").write_text(KILLED)
    folder = {"MINARI_DATASETS_PATH": os.environ["MINARI_DATASETS_PATH"]}
    assert python("killed.py", env=ENVIRONMENT | folder).returncode == -signal.SIGKILL
    dataset = minari.load_dataset("killed-v0")
    assert [episode.terminations[-1] for episode in dataset] == [True] * 3
    assert dqn("train", "dataset=killed-v0", *OFFLINE) == 0


def test_ctrl_c_keeps_the_open_episode_where_there_are_no_hard_links(monkeypatch):
    def refuse(*_):
        raise PermissionError

    def rule(_, calls=iter(range(99))):  # noqa: B008
        if next(calls) == 24:
            signal.raise_signal(signal.SIGINT)
        return 1

    monkeypatch.setattr(writer.os, "link", refuse)
    with pytest.raises(KeyboardInterrupt):
        api.record(rule, "stopped-v0", 1000, env="CartPole-v1")
    assert sum(map(len, minari.load_dataset("stopped-v0"))) == 25
    assert [path.name for path in Path("datasets/stopped-v0").iterdir()] == ["data"]


@pytest.mark.parametrize("kind", ["policy", "function"])
def test_collect_takes_a_loaded_policy_or_a_function(kind):
    make_constant_policy(1, "env=cartpole")
    player = api.load_policy("policy.safetensors") if kind == "policy" else lambda _: 1
    settings = api.configure("env=cartpole", "agent=dqn")
    replay = api.make_replay(settings)
    api.collect(api.make_envs(settings), replay, 160, player, epsilon=0.2)
    assert 0.8 < replay.gather(np.arange(160)).actions.mean() < 1
    make_policy("env=acrobot")
    with pytest.raises(DqnError, match="another env"):
        api.collect(api.make_envs(settings), replay, 16, api.load_policy("policy.safetensors"))


def test_a_normaliser_that_was_never_fitted_follows_hand_made_batches():
    settings = api.configure("env=cartpole")
    api.collect(api.make_envs(settings), replay := api.make_replay(settings), 160)
    agent, batch = api.make_agent(settings), replay.sample(64)

    def update(units):
        changed = {name: getattr(batch, name) * units + 5 for name in ("states", "next_states")}
        agent.update(replace(batch, **changed))
        return agent.target.scaler(torch.from_numpy(changed["next_states"])).std(0).numpy()

    np.testing.assert_allclose(update(np.float32([1e3, 1e-3, 1, 0])), [1, 1, 1, 0], atol=0.3)
    saved, agent = agent.state_dict(), api.make_agent(settings)
    agent.load_state_dict(saved)
    assert 0.2 < update(np.float32([1e3, 1e-3, 1, 1e4]))[3] < 4  # it was constant at first
