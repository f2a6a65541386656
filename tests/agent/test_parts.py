"""The built-in exploration rules, torch's optimisers, and the encoders that pool."""

import copy

import numpy as np
import pytest
import torch
from torch.nn import functional

from dqn.agent import Agent
from dqn.errors import ConfigError
from dqn.networks import build_network
from dqn.settings import AgentSettings, NetworkSettings
from dqn.types import EnvSpec

from batches import ATARI, batch_of

VECTORS = EnvSpec((1,), "float32", 1, ("a", "b", "c"))
Q_VALUES = np.array([0.0, 0.5, 1.0])


def make_agent(**settings):
    settings = AgentSettings(network={"hidden_units": 4}, **settings)
    return Agent(build_network(VECTORS, settings.network), settings, seed=0)


def actions_under(envs, steps, **exploration):
    agent = make_agent(exploration=exploration)
    with torch.no_grad():
        agent.online.head.actions.weight.zero_()
        agent.online.head.actions.bias.copy_(torch.tensor(Q_VALUES))
    return np.array([agent.act(np.zeros((envs, 1), "f4"), 0.0) for _ in range(steps)])


def test_boltzmann_samples_from_the_softmax():
    shares = np.bincount(actions_under(20_000, 1, rule="boltzmann", temperature=0.5)[0]) / 20_000
    np.testing.assert_allclose(shares, np.exp([0, 1, 2]) / np.exp([0, 1, 2]).sum(), atol=0.01)


def test_each_env_has_its_ape_x_epsilon():
    actions = actions_under(3, 1500, rule="per_env_epsilon", largest_epsilon=0.6, alpha=4)
    np.testing.assert_allclose((actions != 2).mean(0) * 3 / 2, [0.6, 0.6**3, 0.6**5], atol=0.04)


@pytest.mark.parametrize(
    ("optimizer", "reference"),
    [
        (
            {"name": "torch.optim.SGD", "options": {"momentum": 0.5}},
            lambda parameters: torch.optim.SGD(parameters, 0.1, momentum=0.5),
        ),
        (
            {"name": "adamw", "weight_decay": 0.5, "decay_vectors": False, "eps": 1e-3},
            lambda parameters: torch.optim.AdamW(
                [{"params": [p], "weight_decay": 0.5 * (p.ndim > 1)} for p in parameters],
                0.1,
                eps=1e-3,
            ),
        ),
    ],
)
def test_an_optimiser_follows_a_plain_loop_and_skips_a_bad_update(optimizer, reference):
    agent = make_agent(optimizer=optimizer | {"learning_rate": 0.1, "max_gradient_norm": 0.5})
    network = copy.deepcopy(agent.online)
    plain, states = reference(list(network.parameters())), np.ones((1, 1), "f4")
    for reward in (3, np.nan, -2, 1):
        agent.update(batch_of(states, [1], [reward], states, [0]))
        if np.isfinite(reward):
            plain.zero_grad()
            q_value = network(torch.tensor(states))[0, 1]
            functional.huber_loss(q_value, torch.tensor(float(reward))).backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 0.5)
            plain.step()
    torch.testing.assert_close(agent.online.state_dict(), network.state_dict())


def test_hadamax_has_the_published_shape_and_multiplies_its_branches():
    network = build_network(ATARI, NetworkSettings(encoder="hadamax", hidden_units=4))
    assert network.feature_shape == (64, 11, 11)
    block, maps = network.encoder[1], torch.randn(2, 32, 21, 21)
    branches = []
    for convolution in block.convolutions:
        same = functional.conv2d(functional.pad(maps, (1, 2, 1, 2)), convolution.weight)
        normed = (same - same.mean(1, True)) / (same.var(1, False, True) + 1e-5).sqrt()
        branches.append(functional.gelu(normed, approximate="tanh"))
    expected = functional.max_pool2d(branches[0] * branches[1], 2, ceil_mode=True)
    torch.testing.assert_close(block(maps), expected, atol=1e-4, rtol=1e-4)


def test_the_pooled_encoder_gives_each_regions_largest_value_and_then_the_whole_maps():
    network = build_network(ATARI, NetworkSettings(encoder="pooled", hidden_units=4))
    screens = torch.randn(2, 4, 84, 84)
    maps = screens
    for layer in [*network.encoder][:-2]:
        maps = layer(maps)
    assert maps.shape == (2, 48, 10, 10)
    assert network.feature_shape == (48, 17, 1)
    regions = [maps[..., y : y + 4, x : x + 4] for y in (0, 2, 4, 6) for x in (0, 2, 4, 6)]
    expected = torch.cat([region.amax((2, 3)) for region in (*regions, maps)], 1)
    torch.testing.assert_close(network.encoder(screens), expected)


def test_the_pooled_encoder_takes_the_smallest_size_that_its_refusal_names():
    def build(side):
        spec = EnvSpec((1, side, side), "uint8", 4, ("a", "b"))
        return build_network(spec, NetworkSettings(encoder="pooled", hidden_units=4))

    with pytest.raises(ConfigError, match="Use 36 or more"):
        build(35)
    assert build(36)(torch.zeros(1, 4, 36, 36)).shape == (1, 2)
