"""Masks hold wherever an action is chosen or valued, and products of choices are numbered."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import MultiDiscrete
from shaped_envs import Shaped, shaped

from dqn import api
from dqn.envs.actions import ActionSet
from dqn.errors import ConfigError, EnvError
from dqn.evaluation.evaluator import game_seed
from dqn.networks import Backup
from dqn.schedules import derive_seed
from dqn.training.callbacks.diagnostics import action_gaps

from running import run

MASKED = "env.action_mask=true"


@pytest.mark.parametrize(
    ("source", "keys"),
    [
        ("info", ["agent.exploration.rule=boltzmann", "agent.exploration.temperature=100"]),
        ("method", ["agent.exploration.rule=per_env_epsilon", "agent.network.head=iqn"]),
        ("observation", ["agent=pqn", "buffer.rollout_steps=8", "diagnostics.period_updates=2"]),
    ],
)
def test_no_illegal_action_is_played(source, keys):
    """The env raises at one, in the warm-up, in training or in evaluation."""
    result = run(*shaped(mask=source), MASKED, "runner.eval_epsilon=0.5", *keys)
    assert (result["status"], result["updates"] > 0) == ("finished", True)


def test_the_env_does_raise_without_the_mask():
    with pytest.raises(EnvError, match=r"an illegal action.*action_mask=true would use it"):
        run(*shaped(mask="info"))


def test_random_play_takes_each_legal_action_equally_often():
    with api.make_envs(api.configure(*shaped(mask="info"), MASKED)) as envs:
        observations = envs.observations.repeat(2_000, 0)
    actions = envs.spec.random_actions(observations, np.random.default_rng(0))
    np.testing.assert_allclose(np.bincount(actions) / len(actions), [0, 0.5, 0.5], atol=0.03)


def uniform_rule(batch, next_q, online, target):
    return Backup(torch.full_like(next_q, 1 / 3), batch.rewards, batch.discounts)


@pytest.mark.parametrize("rule", ["max", "double", "munchausen", uniform_rule])
def test_a_target_values_only_legal_actions(rule):
    keys = ("agent.target.munchausen.alpha=0",) * (rule == "munchausen")
    settings = api.configure(*shaped("Trap"), MASKED, "agent=dqn", "agent.gamma=0.5", *keys)
    replay, agent = api.make_replay(settings), api.make_agent(settings, target_rule=rule)
    with api.make_envs(settings) as envs:
        api.collect(envs, replay, 2)
    for network in (agent.online, agent.target):
        network.head.actions.weight.data.zero_()
        network.head.actions.bias.data.copy_(torch.tensor([-4.0, 9.0, 9.0]))
    assert agent.update(replay.gather(np.arange(2))).largest_target.item() == pytest.approx(2)


def test_a_rule_of_your_own_may_not_choose_an_illegal_action():
    def first(inputs):
        return np.zeros(len(inputs.observations), int)

    with pytest.raises(ConfigError, match=r"Keep to inputs\.legal_actions"):
        api.train(*shaped(mask="info"), MASKED, exploration=first)


def test_the_action_gap_leaves_illegal_actions_out():
    assert action_gaps(np.float32([[1, -1e20, 4], [-1e20, 2, -1e20]])).tolist() == [3, 0]


def test_choices_count_with_the_last_one_fastest():
    actions = ActionSet("Own-v0", MultiDiscrete([2, 3], start=[0, 5]))
    assert [actions[at].tolist() for at in (0, 1, 3, 5)] == [[0, 5], [0, 6], [1, 5], [1, 7]]
    for mask in ([0, 1, 1, 0, 1], ([0, 1], [1, 0, 1]), [0, 0, 0, 1, 0, 1]):
        assert np.flatnonzero(actions.legal(mask)).tolist() == [3, 5]
    with pytest.raises(ConfigError, match=r"2,048 combinations\. The limit is 1,024"):
        run(*shaped(actions="many"))


@pytest.mark.parametrize(
    "kwargs", [{"mask": "info", "kind": "screen"}, {"actions": "pairs"}, {"actions": "switches"}]
)
def test_a_loaded_policy_plays_the_env_itself(kwargs):
    settings = api.configure(*shaped(**kwargs), *[MASKED] * ("mask" in kwargs))
    path = api.save_policy(api.make_agent(settings), settings, "policy.safetensors")
    policy, env = api.load_policy(path, trust=True), Shaped(**kwargs)
    observation, info = env.reset(seed=derive_seed(game_seed(0, 0), 0) % 2**31)
    with policy.make_envs() as envs:  # which plays the same episode
        for _ in range(6):
            action, indices = (
                policy.step(observation, info.get("action_mask")),
                policy.action_index(envs.observations),
            )
            assert np.array_equal(action, policy.env_action(indices[0]))
            observation, *_, info = env.step(action)  # which checks the action
            envs.step(policy.act(envs.observations))
