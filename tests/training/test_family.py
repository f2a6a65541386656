"""Each agent through the real loop: a known optimum, an exact resume, and a real game."""

import signal
from pathlib import Path

import numpy as np
import pytest

from dqn import api
from dqn.config.load import load_settings
from dqn.config.spelling import respell
from dqn.runs.policy import Policy
from dqn.settings import differences
from dqn.settings.games import single_player_games
from dqn.support.signals import Interrupted

from running import FAMILY, SMALL, assert_same_run, checkpoint_state, run, scalars, signal_at
from toy_envs import Corridor

FEW_OUTPUTS = [
    "agent.network.quantiles=8",
    *(f"agent.network.iqn.{kind}samples=8" for kind in ("", "target_", "acting_")),
]


def slow_unless(quick, values):
    """CI runs only the quick ones, which between them cover the parts that the test is about."""
    return [pytest.param(one, marks=[] if one in quick else pytest.mark.slow) for one in values]


# What is learned on the small MDP besides each agent of the family, with further overrides.
VARIANTS = {
    "hl_gauss": ["agent=double", "agent.network.head=hl_gauss"],
    "spr": ["agent=spr"],
    "sprint": ["agent=sprint", "agent.horizon.decay_updates=50", "agent.steps_per_update=4"],
    "bbf": [
        *("agent=bbf", "agent.reset.period_updates=100", "agent.reset.last_update=100"),
        *("agent.horizon.decay_updates=50", "agent.target.tau=0.1"),
    ],
}


# The agents that CI runs, each with its steps and its steps for each update.
BUDGETS = dict.fromkeys(("dqn", "per", "qr", "iqn", "mdqn", "hl_gauss"), (600, 2))
BUDGETS |= {"rainbow": (4000, 8), "drq": (1000, 2), "pqn": (1400, 4)}


@pytest.mark.parametrize("name", slow_unless(BUDGETS, [*FAMILY, *VARIANTS]))
def test_the_optimum_of_a_small_mdp_is_found(name):
    """At gamma 0.6, going on is worth 0.36, 0.6 and 1, and leaving 0.2."""
    image = name in ("drq", "spr", "bbf")
    steps, per_update = BUDGETS.get(name, (4000, 8))
    schedule = [f"runner.total_steps={steps}", f"agent.epsilon.decay_steps={steps // 2}"]
    schedule += [f"runner.warmup_steps={max(200, steps // 10)}"]
    schedule += [f"agent.steps_per_update={per_update}"]
    schedule += [f"agent.target.period_steps={8 * per_update}"]
    # Returns over many steps need a replay without the random start.
    schedule += [f"buffer.capacity={steps // 4 if name == 'drq' else 1000}"]
    run(
        *VARIANTS.get(name, [f"agent={name}"]),
        *("env=gym", "env.id=toy_envs:Corridor-v0", f"+env.kwargs.image={image}"),
        *(*SMALL, *FEW_OUTPUTS, "run_dir=run", "runner.eval_episodes=0", "runner.num_envs=8"),
        *(*schedule, "runner.iteration_steps=1e4", "metrics.collectors=[]"),
        *("buffer.rollout_steps=8", "agent.batch_size=32"),
        *("agent.gamma=0.6", "agent.network.hidden_units=32", "agent.policy_average_updates=50"),
        *["agent.network.encoder=small"] * image,
        *("preprocessing.size=36", "preprocessing.frame_stack=1"),
        *("agent.network.c51.low=-1", "agent.network.c51.high=1.5"),
        *("agent.optimizer.learning_rate=5e-3", "agent.optimizer.eps=1e-6"),
        *("agent.epsilon.end=0.1", "agent.epsilon.schedule=linear"),
    )
    network = Policy.load(Path("run/policy.safetensors")).build()
    rooms = np.stack([Corridor(image).observe(room) for room in range(3)])
    q_values = network.q_values(rooms[:, None] if image else rooms)
    assert q_values.argmax(1).tolist() == [1, 1, 1]
    # Multi-step returns carry some exploration, and Munchausen lowers the other action on purpose.
    np.testing.assert_allclose(q_values[:, 1], [0.36, 0.6, 1], atol=0.06)
    if name not in ("mdqn", "btr"):
        np.testing.assert_allclose(q_values[:, 0], 0.2, atol=0.06)


@pytest.mark.parametrize(
    "choice",
    [
        *slow_unless(
            {"agent=rainbow", "agent=drq", "agent=pqn", "agent=sprint"},
            [f"agent={name}" for name in (*FAMILY, "sprint")],
        ),
        "experiment=nature",
        "experiment=dopamine",
    ],
)
def test_it_trains_on_a_real_game_and_resumes_exactly(choice):
    overrides = [choice, "env=breakout", *SMALL, *FEW_OUTPUTS, "runner.workers=0"]
    overrides += ["runner.total_steps=200", "runner.eval_episodes=0", "agent.batch_size=4"]
    overrides += ["buffer.rollout_steps=8", "agent.epsilon.start=0.3", "runner.warmup_steps=110"]
    result = run(*overrides, "run_dir=unbroken")
    assert (result["updates"] >= 10, result["guards"]) == (True, {})
    with signal_at(150, signal.SIGTERM), pytest.raises(Interrupted):
        run(*overrides, "run_dir=run")
    assert run("resume=run")["exact"]
    assert_same_run("run", "unbroken")


def dense_layers_step(choice):
    """The size of the largest layer's 30th step on Breakout's screens, in learning rates."""
    settings = api.configure("env=breakout", "device=cpu", "runner.num_envs=1", choice)
    envs, replay = api.make_envs(settings), api.make_replay(settings)
    api.collect(envs, replay, 600)
    agent = api.make_agent(settings, replay)
    weights = max(agent.online.parameters(), key=lambda layer: layer.numel()).detach()
    for _ in range(30):
        before = weights.clone()
        agent.update(replay.sample(32))
    return (weights - before).square().mean().sqrt() / settings.agent.optimizer.learning_rate


def test_adams_eps_holds_the_default_back_no_more_than_dopamines_dqn():
    """Huber loss and torch's initialisation give smaller gradients than Dopamine's settings."""
    published = dense_layers_step("experiment=dopamine")
    assert (
        dense_layers_step("agent=dqn") > published > dense_layers_step("agent.optimizer.eps=1.5e-4")
    )


@pytest.mark.parametrize("choice", ["experiment=dopamine", "agent=drq", "agent=der", "agent=spr"])
def test_published_recipes_keep_their_eps(choice):
    assert api.configure("env=breakout", choice).agent.optimizer.eps == 1.5e-4


def test_pqn_has_no_target_network_and_two_passes_over_each_rollout():
    sizes = ["runner.num_envs=4", "buffer.rollout_steps=8", "agent.steps_per_update=4"]
    result = run(
        "env=cartpole", "agent=pqn", *SMALL, *sizes, "runner.warmup_steps=0", "run_dir=run"
    )
    assert result["updates"] == 600 // 32 * (2 * 32 // 8)
    assert "target" not in checkpoint_state("run")["agent"]["networks"]


@pytest.mark.parametrize(("noisy", "epsilon"), [(True, 0), (False, 0.01)])
def test_rainbow_without_noise_explores_by_epsilon(noisy, epsilon):
    keys = [f"agent.network.noisy={noisy}", "runner.num_envs=10", "agent.steps_per_update=50"]
    run("env=cartpole", "agent=rainbow", *SMALL, *keys, "run_dir=run")
    assert scalars("run")["Exploration/Epsilon"][-1][1] == pytest.approx(epsilon)


def test_munchausen_iqn_with_prioritized_replay_is_a_command_line():
    parts = ["agent=iqn", "agent.target.rule=munchausen", "buffer=prioritized"]
    assert run("env=cartpole", *parts, *SMALL, "run_dir=run")["guards"] == {}
    assert len(set(checkpoint_state("run")["replay"]["sampler"]["priorities"])) > 50


@pytest.mark.parametrize("name", FAMILY)
def test_an_env_or_the_short_experiment_keeps_the_algorithm(name):
    algorithm = {"agent.target.rule", "agent.n_step", "agent.network.head", "buffer.sampling"}
    algorithm |= {"agent.network.dueling", "agent.network.noisy", "agent.loss"}
    plain = load_settings([f"agent={name}"])
    for overlays in (["env=cartpole", "experiment=short"], ["experiment=atari100k"]):
        assert not algorithm & set(differences(plain, load_settings([f"agent={name}", *overlays])))


@pytest.mark.parametrize(("suite", "count"), [("atari57", 57), ("atari26", 26), ("Atari-100k", 26)])
def test_suites(suite, count):
    games = respell(f"env={suite},pong", sweeping=True).removeprefix("env=").split(",")
    assert len(games) == len(set(games) & set(single_player_games())) == count
