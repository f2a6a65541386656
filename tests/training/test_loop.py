"""The real loop against a naive list of whole transitions, and its counts."""

import copy
from typing import ClassVar

import numpy as np
import pytest
import torch

from dqn.agent import Agent, sources
from dqn.agent.transfer import to_device
from dqn.envs.game import GameStep
from dqn.networks import QNetwork, Use
from dqn.replay import ReplayBuffer
from dqn.training.learner import Learner
from dqn.types import EnvSpec

from running import (
    CARTPOLE,
    PLAIN_CARTPOLE,
    atari,
    checkpoint_state,
    episodes,
    run,
    same_arrays,
    scalars,
    summary,
    toy,
    weights,
)

SOLVED = 475  # Gymnasium's threshold for CartPole; random play gets 22


class CodedGame:
    """Its pixels name the env, the episode and the step. It keeps every episode whole."""

    made: ClassVar = []

    def __init__(self, spec, seed, longest):
        self.spec, self.longest, self.rng = spec, longest, np.random.default_rng(seed)
        self.number, self.episodes = len(self.made), []
        self.made.append(self)

    def frame(self):
        episode, step = len(self.episodes) - 1, len(self.episodes[-1])
        return np.array([[[self.number + 1, episode // 256], [episode % 256, step]]], np.uint8)

    def reset(self):
        self.episodes.append([])
        self.episodes[-1].append((None, GameStep(self.frame(), 0.0)))
        return self.episodes[-1][0][1]

    def step(self, action):
        terminated, truncated = self.rng.random(2) < 1 / self.longest
        reward, life_lost = float(self.rng.integers(-3, 4)), self.rng.random() < 0.15
        outcome = GameStep(self.frame(), reward, terminated, truncated, life_lost)
        self.episodes[-1].append((action, outcome))
        return outcome

    def stack(self, episode, step):
        frames = [outcome.frame for _, outcome in self.episodes[episode][: step + 1]]
        padding = frames[0] * (not self.spec.zero_padding)
        return np.concatenate(([padding] * self.spec.stack + frames)[-self.spec.stack :])

    def transition(self, episode, start, n, gamma, clip, lives):
        total = 0.0
        for k in range(n):
            outcome = self.episodes[episode][start + 1 + k][1]
            total += gamma**k * (np.sign(outcome.reward) if clip else outcome.reward)
            terminated = outcome.terminated or (lives and outcome.life_lost)
            if terminated or outcome.truncated:
                break
        return {
            "states": self.stack(episode, start),
            "actions": self.episodes[episode][start + 1][0],
            "rewards": total,
            "next_states": self.stack(episode, start + k + 1),
            "terminated": terminated,
            "truncated": outcome.truncated,
            "discounts": 0 if terminated else gamma ** (k + 1),
        }

    def bookmark(self):
        return {}

    def close(self):
        pass


def play_coded_games(monkeypatch, spec, longest):
    monkeypatch.setattr(CodedGame, "made", [])
    monkeypatch.setattr("dqn.training.checks.plan.describe_env", lambda *_: spec)
    monkeypatch.setattr(
        "dqn.training.envs.make_game", lambda env, _, seed: CodedGame(spec, seed, longest)
    )


def decode(observation):
    (env, high), (low, step) = observation[-1].tolist()
    return CodedGame.made[env - 1], high * 256 + low, step


@pytest.mark.parametrize("seed", range(12))
def test_every_batch_equals_a_naive_reference(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    envs, n, stack, capacity, longest = (
        int(rng.choice(values))
        for values in ([1, 3, 8], [1, 3, 7], [1, 2, 4], [8, 13, 50], [2, 9, 30])
    )
    zeros, clip, lives, prioritized = (rng.random(4) < 0.5).tolist()
    spec = EnvSpec((1, 2, 2), "uint8", stack, ("a", "b", "c"), zeros)
    play_coded_games(monkeypatch, spec, longest)
    update, act, seen = Agent.update, Agent.act, set()
    drawn = []
    monkeypatch.setattr(sources, "to_device", lambda b, d: drawn.append(b) or to_device(b, d))

    def checked_update(agent, tensors, *rest):
        batch = drawn.pop()
        for name, tensor in zip(tensors._fields[:-2], tensors, strict=False):
            assert np.array_equal(tensor, getattr(batch, name)), name
        for row, state in enumerate(batch.states):
            game, episode, start = decode(state)
            seen.add((game.number, episode, start))
            for name, value in game.transition(episode, start, n, 0.5, clip, lives).items():
                assert np.array_equal(getattr(batch, name)[row], value), name
        return update(agent, tensors, *rest)

    def checked_act(agent, observations, *rest):
        for game, observation in zip(CodedGame.made, observations, strict=True):
            latest = game.stack(len(game.episodes) - 1, len(game.episodes[-1]) - 1)
            assert np.array_equal(observation, latest)
        return act(agent, observations, *rest)

    monkeypatch.setattr(Agent, "update", checked_update)
    monkeypatch.setattr(Agent, "act", checked_act)
    run(
        *CARTPOLE,
        "agent.network.encoder=mlp",
        "run_dir=run",
        "runner.eval_episodes=0",
        "agent.gamma=0.5",
        "runner.total_steps=240",
        "runner.warmup_steps=24",
        "agent.steps_per_update=3",
        f"runner.num_envs={envs}",
        f"agent.n_step={n}",
        f"buffer.capacity={capacity}",
        "buffer.compress=false",
        f"buffer={'prioritized' if prioritized else 'uniform'}",
        f"preprocessing.clip_rewards={clip}",
        f"preprocessing.life_loss_terminal={lives}",
    )
    assert len(seen) > 120
    played = [e for game in CodedGame.made for e in game.episodes[:-1]]
    expected = [(sum(o.reward for _, o in e), len(e) - 1, not e[-1][1].terminated) for e in played]
    logged = [(float(r["score"]), int(r["length"]), r["truncated"] == "1") for r in episodes("run")]
    assert sorted(logged) == sorted(expected)


@pytest.mark.parametrize("envs", [1, 3, 8])
def test_the_env_count_changes_no_ratio(envs):
    periods = ["agent.target.period_steps=125", "agent.steps_per_update=4"]
    budget = ["runner.total_steps=600", "runner.iteration_steps=120", "runner.warmup_steps=24"]
    result = run(*CARTPOLE, *periods, *budget, f"runner.num_envs={envs}", "run_dir=run")
    assert (result["steps"], result["updates"]) == (600, 144)
    assert checkpoint_state("run")["agent"]["target_syncs"] == 4
    assert [r["step"] for r in episodes("run") if r["phase"] == "eval"] == [
        str(step) for step in range(120, 601, 120)
    ]


def test_epsilon_waits_for_the_warm_up_and_falls_in_a_line():
    run(*CARTPOLE, "agent.epsilon.start=0.7", "agent.epsilon.end=0.1", "run_dir=run")
    epsilon = dict(scalars("run")["Exploration/Epsilon"])
    assert [epsilon[s] for s in (50, 100, 250, 400, 600)] == pytest.approx([1, 0.7, 0.4, 0.1, 0.1])
    assert scalars("run")["Loss"][0][0] == 150


def record_calls(monkeypatch, owner, name):
    """Returns a list that gains (arguments, result) at each call of a method."""
    method, calls = getattr(owner, name), []

    def recording(*arguments):
        calls.append((arguments, method(*arguments)))
        return calls[-1][1]

    monkeypatch.setattr(owner, name, recording)
    return calls


def test_acting_learning_and_sampling_follow_their_schedules(monkeypatch):
    acts, updates = (record_calls(monkeypatch, Agent, name) for name in ("act", "update"))
    draws = record_calls(monkeypatch, ReplayBuffer, "sample")
    run(
        *(
            *PLAIN_CARTPOLE,
            "buffer=prioritized",
            "runner.total_steps=300",
            "runner.eval_episodes=0",
        ),
        *("agent.epsilon.start=0.7", "agent.epsilon.end=0.1", "buffer.importance_steps=200"),
    )
    epsilons = [1 if step < 100 else 0.7 - 0.002 * (step - 100) for step in range(0, 300, 2)]
    assert [epsilon for (_, _, epsilon, *_), _ in acts] == pytest.approx(epsilons)
    steps = list(range(106, 300, 8))
    assert [step for (_, _, step, _), _ in updates] == steps
    importances = [min(1, 0.4 + 0.003 * step) for step in steps]
    assert [importance for (_, _, importance, _), _ in draws] == pytest.approx(importances)


def test_the_whole_replay_is_read_once_however_late_the_first_update_is(monkeypatch):
    calibrations = record_calls(monkeypatch, Agent, "calibrate")
    result = run(*CARTPOLE, "agent.steps_per_update=80", "runner.total_steps=300")
    assert (result["updates"], len(calibrations)) == (2, 1)


def test_priorities_are_the_td_errors_to_the_exponent(monkeypatch):
    updates = record_calls(monkeypatch, Agent, "update")
    draws = record_calls(monkeypatch, ReplayBuffer, "sample")
    run(
        *PLAIN_CARTPOLE,
        "buffer=prioritized",
        "buffer.priority_exponent=0.7",
        "runner.total_steps=150",
    )
    ((replay, *_), batch), (_, result) = draws[-1], updates[-1]
    expected = (result.td_errors.abs().numpy() + 0.001) ** 0.7
    np.testing.assert_allclose(replay.sampler.priorities[batch.ids], expected, rtol=1e-5)


def test_evaluation_plays_the_averaged_policy(monkeypatch):
    acts = record_calls(monkeypatch, Agent, "act")
    passes = record_calls(monkeypatch, QNetwork, "q_values")
    run(*PLAIN_CARTPOLE, "runner.total_steps=150")
    (agent, *_), _ = acts[0]
    assert agent.policy is not agent.online
    assert {network for (network, _, *use), _ in passes if use != [Use.EXPLORE]} == {agent.policy}


def test_only_the_seed_decides_the_weights():
    threads = torch.get_num_threads()
    short = [*atari("breakout"), "runner.total_steps=260", "runner.workers=0"]
    run(*short, "run_dir=first")  # which evaluates at step 200, and then learns on
    others = ["runner.eval_episodes=0", "runner.iteration_steps=70", "buffer.compress=false"]
    run(*short, "run_dir=again", "runner.workers=2", *others)
    run(*short, "run_dir=other", "runner.eval_episodes=0", "seed=1")
    assert same_arrays(weights("first"), weights("again"))
    assert not same_arrays(weights("first"), weights("other"))
    run(*CARTPOLE, f"runner.threads={threads + 1}", "runner.total_steps=110")
    assert torch.get_num_threads() == threads


def test_no_finished_episode_gives_no_average():
    run(*toy("Toy", length=10_000), "runner.eval_episodes=0", "run_dir=run")
    curves = scalars("run")
    assert curves["Train/NumEpisodes"] == [(0, 0), (1, 0), (2, 0)]
    assert not {"Train/AverageReturns", "Eval/AverageReturns"} & curves.keys()
    assert (summary("run")["train_score"], summary("run")["best_score"]) == (None, None)


@pytest.mark.parametrize(
    "overrides",
    [
        toy("Toy", image=True),
        [*toy("Toy", image=True), "preprocessing.grayscale=false", "preprocessing.size=42"],
        [*CARTPOLE[1:], "env=gym", "env.id=FrozenLake-v1", "+env.kwargs.is_slippery=false"],
        [*CARTPOLE[1:], "env=gym", "env.id=Blackjack-v1", "agent=fast"],
    ],
)
def test_other_gymnasium_envs_train(overrides):
    result = run(*overrides, "runner.total_steps=200")
    assert (result["status"], result["updates"], result["guards"]) == ("finished", 12, {})


def test_cartpole_is_learned():
    """Within 20,000 steps. It stops as soon as an evaluation shows it."""
    recipe = ["env=cartpole", "agent=double", "agent.n_step=5", "device=cpu", "run_dir=run"]
    for steps in range(5_000, 20_001, 5_000):
        score = run(*recipe, f"runner.total_steps={steps}")["eval_score"]
        if score >= SOLVED:
            break
    assert score >= SOLVED


@pytest.mark.parametrize("seed", range(4))
def test_lambda_returns_equal_the_weighted_sum_of_n_step_returns(seed, monkeypatch):
    envs, length, lives, trace = [1, 3, 8, 2][seed], 12, bool(seed % 2), 0.6
    spec = EnvSpec((1, 2, 2), "uint8", 2, ("a", "b", "c"))
    play_coded_games(monkeypatch, spec, longest=9)
    update, seen, values = Agent.update, [], []
    monkeypatch.setattr(Agent, "act", lambda _, states, *rest: np.arange(len(states)) % 3)

    def learn(self, *steps):  # the envs have not taken the step that is under way
        if not values or values[0] != self._agent.updates:
            values[:] = [self._agent.updates, copy.deepcopy(self._agent.online)]
        original(self, *steps)

    def checked_update(agent, batch, *rest):
        for state, found in zip(batch.states.numpy(), batch.rewards, strict=True):
            game, episode, start = decode(state)
            seen.append((game.number, episode, start))
            longest = len(game.episodes[episode]) - 1 - start
            windows = [
                game.transition(episode, start, n + 1, 0.5, False, lives) for n in range(longest)
            ]
            best = values[1].q_values(np.stack([one["next_states"] for one in windows])).max(1)
            returns = [
                one["rewards"] + one["discounts"] * value
                for one, value in zip(windows, best, strict=True)
            ]
            shares = [(1 - trace) * trace**n for n in range(longest - 1)] + [trace ** (longest - 1)]
            assert found.item() == pytest.approx(np.dot(shares, returns), abs=1e-5)
        assert not batch.discounts.any()
        return update(agent, batch, *rest)

    original = Learner.learn
    monkeypatch.setattr(Learner, "learn", learn)
    monkeypatch.setattr(Agent, "update", checked_update)
    run(
        *(*CARTPOLE, "agent.network.encoder=mlp", "agent.network.scale_values=false"),
        *("agent=pqn", "runner.eval_episodes=0", "agent.gamma=0.5", "agent.batch_size=4"),
        *(f"runner.num_envs={envs}", f"buffer.rollout_steps={length}", "agent.steps_per_update=4"),
        *(f"buffer.trace_lambda={trace}", f"agent.life_loss_terminal={lives}"),
        *("preprocessing.clip_rewards=false", "agent.network.normalize_input=false"),
        *("buffer.compress=false", "runner.total_steps=400"),
    )
    assert len(seen) == len(set(seen)) > 180  # one pass: each step once
