import copy
import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from dqn.agent import Agent
from dqn.networks import build_network
from dqn.settings import AgentSettings, NetworkSettings
from dqn.types import EnvSpec

from batches import ATARI, batch_of, pixel_batch

VECTOR = EnvSpec((2,), "float32", 1, ("a", "b"))


def table_agent(**settings):
    """With one-hot states, Q(s, a) = weight[a][s] + bias[a]."""
    network = build_network(VECTOR, NetworkSettings(hidden_units=2))
    network.encoder = nn.Identity()
    network.head.hidden.dense.weight.data = torch.eye(2)
    network.head.hidden.dense.bias.data.zero_()
    network.head.hidden.requires_grad_(False)
    optimizer = {"learning_rate": 0.1, "eps": 1.0} | settings.pop("optimizer", {})
    agent = Agent(network, AgentSettings(optimizer=optimizer, **settings), seed=0)
    for net, table in ((agent.online, [[1, 2], [3, 0]]), (agent.target, [[4, 1], [2, 6]])):
        net.head.actions.weight.data = torch.tensor(table, dtype=torch.float32)
        net.head.actions.bias.data.zero_()
    return agent


def two_transitions(weights=None):
    """From state 0 by action 0 to state 1, and from state 1 by action 1 to an end."""
    one_hot = np.eye(2, dtype=np.float32)
    return batch_of(one_hot, [0, 1], [1, -0.5], one_hot[::-1].copy(), [0.5, 0], weights)


@pytest.mark.parametrize(
    ("settings", "weights", "errors", "loss", "gradients"),
    [
        # The targets are 1 + 0.5 * 6 and -0.5, the predictions 1 and 0.
        ({}, None, [3, -0.5], (2.5 + 0.125) / 2, [-0.5, 0.25]),
        ({"loss": "mse"}, None, [3, -0.5], (9 + 0.25) / 2, [-3, 0.5]),
        ({"loss": "half_mse"}, None, [3, -0.5], (9 + 0.25) / 4, [-1.5, 0.25]),
        ({}, [0.5, 1], [3, -0.5], (1.25 + 0.125) / 2, [-0.25, 0.25]),
        # The online network prefers action 0 in state 1, which the target values at 1.
        ({"target": {"rule": "double"}}, None, [0.5, -0.5], 0.125, [-0.25, 0.25]),
        # Weights and biases together have the norm sqrt(0.625), which is cut to a half.
        ({"optimizer": {"max_gradient_norm": math.sqrt(0.625) / 2}}, None, [3, -0.5], 1.3125,
         [-0.25, 0.125]),
    ],
)  # fmt: skip
def test_an_update_worked_out_by_hand(settings, weights, errors, loss, gradients):
    agent = table_agent(**settings)
    result = agent.update(two_transitions(weights))
    assert result.td_errors.tolist() == errors
    assert result.loss.item() == pytest.approx(loss)
    first, second = (-0.1 * g / (abs(g) + 1) for g in gradients)  # Adam's first step
    layer = agent.online.head.actions
    np.testing.assert_allclose(layer.weight.data, [[1 + first, 2], [3, second]], 1e-5)
    np.testing.assert_allclose(layer.bias.data, [first, second], 1e-5)
    assert agent.target.head.actions.weight.tolist() == [[4, 1], [2, 6]]


@pytest.mark.parametrize("tau", [1.0, 0.25])
def test_the_target_follows_once_a_period(tau):
    agent = table_agent(target={"period_steps": 8, "tau": tau})
    before = agent.target.head.actions.weight.clone()
    agent.update(two_transitions())
    assert torch.equal(agent.target.head.actions.weight, before)
    agent.update(two_transitions())
    expected = (1 - tau) * before + tau * agent.online.head.actions.weight
    torch.testing.assert_close(agent.target.head.actions.weight, expected)


def test_the_policy_averages_and_the_learning_rate_decays():
    decay = {"final_learning_rate_fraction": 0.5, "decay_steps": 100}
    agent, history = table_agent(policy_average_updates=2, optimizer=decay), []
    for _ in range(3):
        agent.update(two_transitions())
        history.append(agent.online.head.actions.weight.detach().clone())
    expected = history[0] / 4 + history[1] / 4 + history[2] / 2
    torch.testing.assert_close(agent.policy.head.actions.weight, expected)
    assert [agent.learning_rate(s) for s in (0, 50, 999)] == pytest.approx([0.1, 0.075, 0.05])


def test_each_env_tosses_its_own_coin():
    agent, states = table_agent(), np.tile(np.float32([1, 0]), (4000, 1))
    assert (agent.act(states, 0) == 1).all()
    assert (agent.act(states, 0.4) == 0).mean() == pytest.approx(0.2, abs=0.02)


def test_the_nature_network_has_the_published_size():
    network = build_network(ATARI, NetworkSettings())
    assert [m.in_features for m in network.modules() if isinstance(m, nn.Linear)] == [3136, 512]
    assert sum(p.numel() for p in network.parameters()) == 1_686_180


def test_updates_on_pixels_equal_a_textbook_loop():
    optimizer = {"learning_rate": 1e-3, "eps": 1e-3, "max_gradient_norm": 0.1}
    network = build_network(ATARI, NetworkSettings(hidden_units=32))
    online, target = (copy.deepcopy(network).double() for _ in range(2))
    agent = Agent(network, AgentSettings(optimizer=optimizer), seed=0)
    adam, rng = torch.optim.Adam(online.parameters(), 1e-3, eps=1e-3), np.random.default_rng(0)
    for _ in range(3):
        batch = pixel_batch(rng)
        agent.update(batch)
        values = target(torch.tensor(batch.next_states).double()).max(1).values.detach()
        chosen = online(torch.tensor(batch.states).double())[range(4), batch.actions]
        adam.zero_grad()
        functional.smooth_l1_loss(chosen, torch.tensor(batch.rewards) + 0.9 * values).backward()
        nn.utils.clip_grad_norm_(online.parameters(), 0.1)
        adam.step()
    for ours, theirs in zip(network.parameters(), online.parameters(), strict=True):
        np.testing.assert_allclose(ours.detach(), theirs.detach(), atol=2e-5)
