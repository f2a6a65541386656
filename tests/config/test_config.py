import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

from dqn.config.load import load_settings
from dqn.config.sources import CONF_DIR
from dqn.errors import ConfigError, EnvError
from dqn.runs.location import claim_timestamp_name, locate
from dqn.settings import Settings, differences
from dqn.settings.identity import identity
from dqn.training.checks import canonical
from dqn.training.session import make_plan

from running import run, toy

PRESETS = ["small", "cartpole", "acrobot", "mountaincar", "lunarlander", "minatar", "minigrid"]


@pytest.mark.parametrize(
    ("typed", "value"), [("1e6", 10**6), ("2.5e5", 250_000), ("1_000_000", 10**6), ("1E3", 1000)]
)
def test_integers(typed, value):
    settings = load_settings([f"runner.total_steps={typed}", f"buffer.capacity={typed}"])
    assert repr((settings.runner.total_steps, settings.buffer.capacity)) == repr((value, value))


@pytest.mark.parametrize(
    ("typed", "game"),
    [
        ("env=Breakout", "breakout"),
        ("env=SpaceInvaders", "space_invaders"),
        ("env=space-invaders", "space_invaders"),
        ("env=ALE/Breakout-v5", "breakout"),
        ("env=BreakoutNoFrameskip-v4", "breakout"),
        ("env=Q*bert", "qbert"),
        ("env=ALE/TicTacToe3D-v5", "tic_tac_toe_3d"),
        ("env=gym env.id=ALE/Pitfall2-v5", "pitfall2"),
        ("env=CartPole-v1 preprocessing.clip_rewards=true", "CartPole-v1"),
        ("env=gym env.id=Blackjack-v1 preprocessing.clip_rewards=true", "Blackjack-v1"),
        ("env=ALE/Blackjack-v5", "blackjack"),
    ],
)
def test_spellings_of_a_game(typed, game):
    settings = canonical(load_settings(typed.split()))
    assert (settings.env.id, settings.preprocessing) == (game, Settings().preprocessing)


@pytest.mark.parametrize("name", ["2024", "007", "true", "a b", "lr=1,x", "größe's", "1e3"])
def test_a_name_stays_text(name):
    assert load_settings([f"name={name}"]).name == name


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("env=brekout", "Did you mean breakout?"),
        ("env=FrozenLake-v1", "env=gym env.id=FrozenLake-v1"),
        ("agent=fats", "Did you mean fast?"),
        ("runner.total_step=5", "Did you mean runner.total_steps?"),
        ("total_steps=5", "Did you mean runner.total_steps?"),
        ("agent.learning_rate=1", "Did you mean agent.optimizer.learning_rate?"),
        ("+agent.gama=0.5", "Did you mean agent.gamma?"),
        ("lr=1e-4", "Did you mean agent.optimizer.learning_rate?"),
        ("steps=5", "or runner.total_steps?"),
        ("learning_starts=5", "Did you mean runner.warmup_steps?"),
        ("--env breakout --seed 3", "env=breakout seed=3"),
        ("--lr=0.1 --total-timesteps 9", "agent.optimizer.learning_rate=0.1 runner.total_steps=9"),
        ("runner.max_minutes=None", "write runner.max_minutes=null"),
        ("agent.epsilon.off_step=none", "write agent.epsilon.off_step=null"),
        ("name=None", "write name=null"),
        ("+env.kwargs.map_name=None", "write +env.kwargs.map_name=null"),
        ("agnet=fast", "Did you mean agent?"),
        ("env.kwargs.x=1", "+env.kwargs.x"),
        ("buffer.capacity=-1", "buffer.capacity=-1"),
        ("buffer.capacity=2.5", "buffer.capacity=2.5"),
        ("buffer.capacity=true", "buffer.capacity=True"),
        ("buffer.capacity=1,000", "buffer.capacity=1_000"),
        ("buffer.capacity=1e12", "100000000"),
        ("runner.num_envs=5000", "runner.num_envs=5000"),
        ("runner.workers=many", "runner.workers=many"),
        ("agent.batch_size=1e6", "65536"),
        ("preprocessing.size=9000", "512"),
        ("agent.gamma=nan", "agent.gamma=nan"),
        ("agent.loss=l1", "'huber', 'mse' or 'half_mse'"),
        ("agent.network.head=C51", "Did you mean c51?"),
        ("agent.network.head=no.Such", "cannot use no.Such"),
        ("agent=pqn agent.n_step=3", "a lambda-return already blends"),
        ("agent=double buffer=rollout", "no target network"),
        ("agent=c51 buffer=rollout", "no distribution"),
        ("agent=pqn runner.num_envs=2", "larger than a rollout"),
        ("agent=c51 agent.network.c51.low=10", "not below"),
        ("agent=drq env=gym env.id=Acrobot-v1", "is for images"),
        ("agent.epsilon.start=0 agent.epsilon.end=0", "never explores"),
        ("+agent.network.head_options.x=1", "for your own head"),
        ("agent.target.options.x=1", "+agent.target.options.x"),
        ("agent=btr experiment=atari100k", "runner.warmup_steps=200000 does not fit"),
        ("agent.rewards.life_penalty.weight=-1", "would reward it"),
        ("agent.rewards.life_penalty.final_weight=1", "both final_weight and decay_steps"),
        ("agent.rewards.shaping.weight=2", "needs a potential"),
        ("+agent.rewards.custom.x.weight=2", "agent.rewards.custom.x.function is missing"),
        ("env=atari57", "add -m"),
        ("agent.batch_size=64 runner.warmup_steps=63", "runner.warmup_steps=63"),
        ("buffer.capacity=31", "buffer.capacity=31"),
        ("preprocessing.crop.bottom=211", "preprocessing.crop.bottom=211"),
        ("preprocessing.crop.left=160", "preprocessing.crop.left=160"),
        ("preprocessing.size=35", "36 or more"),
        ("preprocessing.noop_min_frames=5", "noop_max_frames=0"),
        ("env=gym env.id=FrozenLake-v1 +env.kwargs.map_name=9x9", "env.kwargs={'map_name'"),
        ("agent=null", "agent needs one of its options"),
        ("env=warlords", "multi-player"),
        ("env=gym env.id=ALE/Joust-v5", "multi-player"),
        ("env=gym", "env.id"),
        ("env=gym env.id=Pendulum-v1", "Discrete"),
        ("env=gym env.id=CartPol-v1", "CartPole"),
        ("metrics.collectors=[consol]", "Did you mean console?"),
        ("metrics.frequent_allowlist=[tb]", "metrics.frequent_allowlist"),
        ("+metrics.custom.x._target_=no.Such", "metrics.custom.x"),
        ("name=../up", "single folder name"),
        ("seed=0,1", "add -m"),
        ("device=gpu", "cuda:N"),
        (f"device=cuda:{torch.cuda.device_count()}", "device=cpu"),
    ],
)
def test_bad_settings_are_refused_by_key_before_anything_is_written(typed, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        run("runner.max_minutes=0.01", "runner.eval_episodes=0", *typed.split())
    assert os.listdir() == []


@pytest.mark.parametrize(
    "option",
    [
        f"{p.parent.name}={p.stem}"
        for p in sorted(CONF_DIR.glob("*/*.yaml"))
        if p.stem not in ("gym", "small", "cloning") and p.parent.name != "tuning"
    ],
)
def test_every_config_file_builds(option):
    if option == "launcher=ray" and not find_spec("ray"):
        pytest.skip("only `make test-slow` installs Ray")
    settings = load_settings([option, "buffer.capacity=1000"])
    if option == "agent=bbf":  # its trial update would take seconds
        narrow = ["agent.network.impala.width=1", "agent.network.hidden_units=16"]
        settings = load_settings([option, "buffer.capacity=1000", *narrow])
    assert make_plan(settings).spec.num_actions > 1


def test_the_default_files_agree_with_the_schema():
    assert all(key.startswith("choices") for key in differences(Settings(), load_settings()))


def test_the_user_wins_over_the_experiment_and_that_over_the_agent():
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/big.yaml").write_text(
        "# @package _global_\nagent: {gamma: 0.5, n_step: 2}\nbuffer: {capacity: 5e3}\n"
    )
    assert load_settings(["agent=fast"]).buffer.sampling == "prioritized"
    typed = ["agent.n_step=9", "buffer=uniform", "experiment=big", "agent=fast"]
    settings = load_settings(typed, config_dir="mine")
    assert (settings.agent.n_step, settings.agent.gamma, settings.agent.batch_size) == (9, 0.5, 64)
    assert (settings.buffer.sampling, settings.buffer.capacity) == ("uniform", 5000)


def test_identity_is_what_is_learned():
    def of(*overrides):
        return identity(canonical(load_settings(overrides)))

    same = ["runner.total_steps=5", "device=cpu", "runner.threads=3", "metrics.collectors=[]"]
    same += ["runner.eval_episodes=0", "checkpoint.period_minutes=1", "runner.iteration_steps=9"]
    assert of() == of(*same, "env=gym", "env.id=ALE/Pong-v5", "buffer.compress=false")
    others = [
        "seed=1",
        "env=boxing",
        "agent.gamma=0.9",
        "runner.num_envs=2",
        "preprocessing=nature",
    ]
    assert len({of(), *map(of, others)}) == 6
    # Stored runs are found by it, so the same settings keep it across releases.
    assert of("agent.optimizer.eps=1.5e-4") == "44136fa3"


def test_two_runs_in_one_second_get_two_names():
    assert len({claim_timestamp_name() for _ in range(5)}) == 5


def own_experiment(text):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/own.yaml").write_text(text, "utf-8", newline="\r\n")
    return load_settings(["experiment=own"], config_dir="mine")


@pytest.mark.parametrize("before", ["", "\ufeff", "---\n", "# Größe\n"])
def test_the_package_line_is_found(before):
    assert own_experiment(f"{before}# @package _global_\nagent:\n  gamma: 0.5\n").agent.gamma == 0.5


def test_a_missing_package_line_is_named():
    with pytest.raises(ConfigError, match="# @package _global_"):
        own_experiment("agent:\n  gamma: 0.5\n")


def test_an_unknown_home_folder_is_a_plain_name():
    assert locate(load_settings(["run_dir=~nouser/x"])).path == Path("~nouser/x").absolute()


def test_an_env_that_cannot_reset_leaves_no_folder():
    with pytest.raises(EnvError, match="no pygame"):
        run(*toy("Toy", fault="reset"))
    assert os.listdir() == []


@pytest.mark.parametrize("before", [[], ["preprocessing=nature"], ["env=cartpole"]])
def test_another_envs_rewards_are_clipped_only_on_request(before):
    other = [*before, "env.id=Acrobot-v1"]
    assert not load_settings(other).preprocessing.clip_rewards
    assert load_settings([*other, "preprocessing.clip_rewards=true"]).preprocessing.clip_rewards


def test_keys_that_follow_others_read_them_as_the_schema_does():
    assert load_settings(["preprocessing.clip_rewards=no"]).agent.network.scale_values
    assert load_settings(["env=cartpole", "agent.n_step=3"]).agent.target.period_steps == 192
    with pytest.raises(ConfigError, match=r"^agent\.n_step=abc[^\n]*$"):
        load_settings(["env=cartpole", "agent.n_step=abc"])


def test_an_env_id_means_the_same_with_env_gym_and_without():
    plain, gym = (load_settings([*group, "env.id=Acrobot-v1"]) for group in ([], ["env=gym"]))
    assert (identity(plain), plain.choices) == (identity(gym), gym.choices)


@pytest.mark.parametrize(
    ("typed", "agent"),
    [
        *((f"env={preset}", "general") for preset in PRESETS),
        ("env=gym env.id=Acrobot-v1", "general"),
        ("env=acrobot agent=dqn", "dqn"),
        ("env=breakout", "dqn"),
    ],
)
def test_the_default_agent_follows_the_env(typed, agent):
    assert load_settings(typed.split()).choices["agent"] == agent


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_sets_only_its_env_its_budget_and_its_sizes(preset):
    budget = {"runner.total_steps", "runner.iteration_steps", "runner.warmup_steps"}
    budget |= {"agent.steps_per_update", "agent.horizon.decay_updates"}
    budget |= {"agent.optimizer.decay_steps", "agent.epsilon.decay_steps", "runner.num_envs"}
    changed = differences(load_settings(["env=gym"]), load_settings([f"env={preset}"]))
    assert {key for key in changed if not key.startswith(("env.", "choices."))} <= budget


def test_dqn_is_plain_dqn_on_cartpole():
    dqn, double = (load_settings(["env=cartpole", f"agent={name}"]) for name in ("dqn", "double"))
    assert differences(dqn.agent, double.agent) == {"target.rule": ("max", "double")}


def test_a_file_takes_exponents_and_must_be_utf_8():
    assert (
        own_experiment("# @package _global_\nrunner: {total_steps: 2e3}").runner.total_steps == 2000
    )
    Path("mine/experiment/own.yaml").write_text("# @package _global_", "utf-16")
    with pytest.raises(ConfigError, match=r"mine/experiment/own\.yaml is not UTF-8"):
        load_settings(["experiment=own"], config_dir="mine")


def test_configuring_leaves_every_part_of_the_callers_hydra_as_it_was():
    program = """
import copy, hydra
from hydra.core.config_store import ConfigStore
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime
from omegaconf import OmegaConf
from omegaconf.basecontainer import BaseContainer

def state():
    return [
        copy.deepcopy(ConfigStore.instance().repo),
        dict(Singleton._instances),
        dict(BaseContainer._resolvers),
        hydra.core.global_hydra.GlobalHydra().config_loader().get_group_options("env"),
        str(hydra.version.getbase()),
        JobRuntime().get("name"),
    ]

ConfigStore.instance().store("maze", {"walls": 3}, group="env")
with hydra.initialize(version_base="1.2", job_name="mine"):
    OmegaConf.register_new_resolver("now", lambda: "mine", replace=True)
    state()
    before = state()
    from dqn.config.load import load_settings
    assert load_settings(["env=breakout"]).env.id == "breakout"
    assert [old == new for old, new in zip(before, state())] == [True] * 6
with hydra.initialize(version_base="1.2"):
    assert state()[3] == ["maze"]
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_a_command_that_is_composed_again_keeps_a_variable_as_a_reference(monkeypatch):
    monkeypatch.setenv("MAP", "8x8")
    settings = load_settings(["env.id=FrozenLake-v1", "+env.kwargs.map_name=${oc.env:MAP}"])
    assert settings.env.kwargs == {"map_name": "${oc.env:MAP}"}
