"""What reaches the replay from a data set, and what is refused."""

import json
import sys
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pandas
import pytest
from gymnasium import spaces
from shaped_envs import shaped

from dqn import api
from dqn.data.dataset import DataError
from dqn.data.tables import from_table
from dqn.envs import make_game
from dqn.replay import ReplayBuffer, UniformSampler
from dqn.types import EnvSpec, VectorStep

from logs import CARTPOLE_SPACES, OFFLINE, episode, fork_table, write
from running import dqn, same_arrays


def everything(replay):
    return vars(replay.gather(np.arange(replay.size)))


@pytest.mark.parametrize(("n_step", "lives"), [(1, False), (3, False), (3, True), (20, True)])
def test_a_whole_episode_is_stored_as_its_steps_would_be(n_step, lives):
    spec, rng = EnvSpec((2,), "float32", 3, ("0", "1")), np.random.default_rng(0)
    at_once, in_steps = (
        ReplayBuffer(spec, 99, UniformSampler(0), n_step=n_step, life_loss_terminal=lives)
        for _ in range(2)
    )
    for length, terminated in [(1, True), (9, False), (2, False), (12, True), (1, False)]:
        frames, actions = rng.random((length + 1, 2), np.float32), rng.integers(2, size=length)
        rewards, life_lost = rng.random(length), rng.random(length) < 0.3
        at_once.add_episode(frames, actions, rewards, life_lost, terminated)
        in_steps.start(frames[None, :1])
        for at in range(length):
            last = at == length - 1
            flags = [last and terminated, last and not terminated, life_lost[at], False, False]
            step = VectorStep(frames[at + 1, None], rewards[at, None], *np.array(flags)[:, None])
            in_steps.add(actions[at, None], step)
    assert at_once.size == 25
    assert same_arrays(everything(at_once), everything(in_steps))


def rows(**changes):
    """Two episodes: the first is cut off by a time limit, and the second ends."""
    table = {
        "observation_stock": [1.0, 2, 3, 4, 5],
        "observation_day": [0, 1, 2, 0, 1],
        "action": [0, 1, 2, 1, 0],
        "reward": [10, 20, 30, 40, 50],
        "terminated": [False, False, False, False, True],
        "truncated": [False, False, True, False, False],
    }
    return {name: column for name, column in (table | changes).items() if column is not None}


def stored(table):
    settings = api.configure("data.held_out=0", "agent.gamma=0.5", dataset=table)
    return api.make_replay(settings).gather(np.arange(settings.buffer.capacity))


def test_a_time_limit_is_no_terminal_state():
    following = {"next_observation_day": [1, 2, 3, 1, 2], "next_observation_stock": [2, 3, 9, 5, 0]}
    batch = stored(pandas.DataFrame(rows(**following)))
    assert batch.discounts.tolist() == [0.5, 0.5, 0.5, 0.5, 0]
    assert batch.next_states.tolist() == [[2, 1], [3, 2], [9, 3], [5, 1], [0, 2]]

    batch = stored(rows())  # where the third step led is unknown
    assert batch.rewards.tolist() == [10, 20, 40, 50]
    assert batch.discounts.tolist() == [0.5, 0.5, 0.5, 0]
    assert batch.next_states[:3, 0].tolist() == [2, 3, 5]


def test_shuffled_rows_keep_their_own_next_observations():
    table = {"observation": [[3.0], [1.0], [2.0]], "next_observation": [[4.0], [2.0], [9.0]]}
    batch = stored(table | {"action": [0, 1, 0], "reward": [1, 2, 3], "terminals": [0, 0, 1]})
    assert np.hstack([batch.states, batch.next_states]).tolist() == [[3, 4], [1, 2], [2, 9]]


def test_each_form_of_a_table_is_the_same_data():
    table = fork_table()
    listed = [{name: column[at] for name, column in table.items()} for at in range(120)]
    forms = [table, listed, pandas.DataFrame(listed)]
    assert len({from_table(form).fingerprint for form in forms}) == 1
    assert from_table(fork_table(2.0)).fingerprint != from_table(table).fingerprint
    by_label = from_table(rows(truncated=None, episode=list("aaabb")))
    assert (by_label.episode_count, by_label.step_count) == (2, 4)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (rows(reward=[1, 2]), "reward has 2"),
        (rows(reward=[1, 2, np.nan, 4, 5]), "nan in row 2 of reward"),
        (rows(action=list("abcde")), "numbers in each row of action"),
        (rows(action=[0, -1, 2, 1, 0]), "-1 is no action"),
        (rows(action=[0, 0.5, 2, 1, 0]), "0.5 is no action"),
        (rows(action=[0, 10**6, 2, 1, 0]), "Number them from 0"),
        (rows(terminated=[0] * 5, truncated=None), "no episode ends"),
        (
            rows(episode=list("ababa"), terminated=[0, 0, 0, 1, 1], truncated=None),
            "Sort it by episode",
        ),
        (rows(terminated=None, done=[0, 0, 1, 0, 1]), "mix true ends with time limits"),
        (rows(next_observation_day=[1] * 5), "a next_observation_NAME for each"),
        (np.zeros((5, 3)), "a table with named columns"),
    ],
)
def test_a_bad_table_is_refused(table, message):
    with pytest.raises(DataError, match=message):
        api.train(*OFFLINE, dataset=table)
    assert not Path("outputs").exists()


NEVER, WIDE = np.zeros(5, bool), np.full((6, 4), 77, np.float32)
BAD = {
    "7 is no action of CartPole-v1": {"episodes": [episode(actions=np.array([0, 1, 7, 0, 0]))]},
    "5 rewards and 4 actions": {"episodes": [episode(actions=np.zeros(4, int))]},
    "5 rewards and 5 observations": {"episodes": [episode(observations=np.zeros((5, 4), "f4"))]},
    "episode 1: the reward of step 0": {"episodes": [episode(), episode(rewards=NEVER * np.nan)]},
    "the observation of step 0 has nan": {"episodes": [episode(observations=WIDE * np.nan)]},
    "no episode ends": {"episodes": [episode(terminations=NEVER)]},
    "after its end at step 0": {"episodes": [episode(terminations=~NEVER)]},
    r"has the observations Box(-inf": {"episodes": [episode(observations=WIDE)]},
    "(3,), float32), and CartPole": {"declared": (spaces.Box(0, 1, (3,)), spaces.Discrete(2))},
    "has the actions Discrete(3)": {"declared": (CARTPOLE_SPACES[0], spaces.Discrete(3))},
    "batch_size=8 is larger than the 5 steps": {"episodes": [episode()]},
}


@pytest.mark.parametrize("message", BAD)
def test_bad_data_is_refused_before_a_folder_is_made(message):
    assert message in dqn("train", write(**BAD[message]), "env=cartpole", *OFFLINE)
    assert not Path("outputs").exists()


def test_a_data_set_that_cannot_be_used_is_named():
    write()
    assert "Did you mean log-v0?" in dqn("train", "dataset=lag-v0")
    forces = write("forces-v0", declared=(CARTPOLE_SPACES[0], spaces.Box(-1, 1, ())))
    assert "needs discrete actions" in dqn("train", forces)
    Path("datasets/log-v0/data/main_data.hdf5").write_bytes(b"half a file")
    assert "damaged or incomplete" in dqn("train", "dataset=log-v0")
    assert not Path("outputs").exists()


def test_a_time_limit_that_was_logged_as_an_end_is_pointed_out(capsys):
    dataset = write(episodes=[episode(seed=seed) for seed in range(5)])
    assert dqn("train", dataset, *OFFLINE) == 0
    assert "every episode terminated after 5 steps" in capsys.readouterr().out


def test_no_code_of_a_data_set_runs_without_trust(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("of_the_data.py").write_text("from gymnasium.envs.classic_control import CartPoleEnv")
    dataset, path = write(), Path("datasets/log-v0/data/metadata.json")
    spec = gymnasium.envs.registration.EnvSpec("Theirs-v0", "of_the_data:CartPoleEnv")
    metadata = json.loads(path.read_text()) | {"env_spec": spec.to_json()}
    path.write_text(json.dumps(metadata))
    assert dqn("train", dataset, *OFFLINE) == 0
    del metadata["action_space"]
    path.write_text(json.dumps(metadata))
    assert "add trust=true" in dqn("train", dataset, *OFFLINE)
    assert "of_the_data" not in sys.modules
    assert dqn("train", dataset, *OFFLINE, "trust=true") == 0
    assert sys.modules.pop("of_the_data")


@pytest.mark.parametrize("env", [["env=breakout"], []])
def test_raw_atari_screens_get_our_preprocessing(env):
    options = {"frameskip": 1, "repeat_action_probability": 0}
    raw, grey = (gymnasium.make("ALE/Breakout-v5", **options) for _ in range(2))
    grey = gymnasium.wrappers.AtariPreprocessing(grey, noop_max=0, frame_skip=1)
    screens, frames = ([one.reset(seed=0)[0]] for one in (raw, grey))
    for action in (actions := np.array([1, 2, 2, 2, 3, 3])):
        screens.append(raw.step(action)[0])
        frames.append(grey.step(action)[0])
    lives = {"lives": np.array([5, 5, 5, 4, 4, 4, 4])}
    played = episode(6, observations=np.array(screens), actions=actions, infos=lives)
    declared = (raw.observation_space, raw.action_space)
    dataset = write(episodes=[played], declared=declared, jpeg_encoding=False)
    settings = api.configure(
        dataset, *env, "agent.n_step=1", "preprocessing.life_loss_terminal=true"
    )
    batch = api.make_replay(settings).gather(np.arange(6))
    assert np.abs(batch.next_states[-1].astype(int) - frames[-4:]).max() <= 1
    assert batch.rewards.tolist() == [1] * 6
    assert batch.terminated.tolist() == [False, False, True, False, False, True]


@pytest.mark.parametrize(
    "options",
    [
        {"kind": "all", "actions": "pairs"},
        {"kind": "tuple", "actions": "switches"},
        {"kind": "text", "mask": "info"},
        {"kind": "screen", "mask": "observation"},
    ],
)
def test_recorded_play_is_read_as_the_env_itself_would_be(options):
    env = [one for one in shaped(**options) if one.lstrip("+").startswith("env")]
    env += ["env.action_mask=true"] * ("mask" in options)
    settings, seen = api.configure(*env), []

    def rule(observation):
        seen.append(observation)
        return game.actions[0]

    game = make_game(settings.env, settings.preprocessing, 0)
    api.record(rule, "shaped-v0", episodes=2, epsilon=1, env=settings)
    batch = api.make_replay(api.configure(*env, "dataset=shaped-v0")).gather(np.arange(14))
    masks = [np.roll([0, 1, 1], at % 7) if "mask" in options else None for at in range(14)]
    frames = np.stack([game.read(one, mask) for one, mask in zip(seen, masks, strict=True)])
    assert np.array_equal(batch.states[:, -frames.shape[1] :], frames)
    assert batch.rewards.tolist() == [np.sum(game.actions[index]) for index in batch.actions]
    assert api.make_replay(api.configure("dataset=shaped-v0", "data.held_out=0")).size == 14


def test_a_data_set_of_minaris_own_collector_trains():
    pytest.importorskip("jax", reason="Minari's collector needs it.")
    with minari.DataCollector(gymnasium.make("CartPole-v1")) as env:
        for seed in range(4):
            env.reset(seed=seed)
            while not any(env.step(env.action_space.sample())[2:4]):
                pass
        with pytest.warns(UserWarning, match="is set to None"):
            env.create_dataset("theirs/random-v0")
    assert dqn("train", "dataset=theirs/random-v0", "env=cartpole", *OFFLINE) == 0
