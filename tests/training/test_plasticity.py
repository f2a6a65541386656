"""Resets and ReDo, worked out independently in float64."""

import numpy as np
import pytest
import torch

from dqn.agent import Agent
from dqn.networks import build_network, hidden_layers, unit_activity
from dqn.settings import AgentSettings
from dqn.training.callbacks.plasticity import RecycleDormant, ShrinkAndPerturb
from dqn.types import EnvSpec

SPEC = EnvSpec((1, 44, 44), "uint8", 1, ("a", "b"))
PIXELS = torch.randint(256, (6, 1, 44, 44), generator=torch.Generator().manual_seed(0)).byte()


def make_agent(spec=SPEC, **settings):
    settings = AgentSettings(**settings)
    agent = Agent(build_network(spec, settings.network), settings, seed=0)
    for tensor in agent.optimizer.tensors():
        tensor.fill_(7)
    return agent


def values(parameters):
    return {name: value.detach().double().numpy().copy() for name, value in parameters.items()}


def test_a_reset_shrinks_the_encoder_and_redraws_the_rest():
    agent = make_agent(
        network={"hidden_units": 4},
        loss_terms={"spr": "spr"},
        horizon={"start_n_step": 10, "start_gamma": 0.97, "decay_updates": 100},
        n_step=3,
        gamma=0.997,
        policy_average_updates=9,
    )
    agent.updates = 50
    assert agent.horizon == (round(10 * 0.3**0.5), pytest.approx(1 - 0.03 * 0.1**0.5), 5)
    before = {which: values(agent.parameters(which)) for which in ("online", "target")}
    torch.manual_seed(1)
    fresh = {which: values(agent.fresh_parameters()) for which in before}
    torch.manual_seed(1)
    ShrinkAndPerturb(1, keep=0.8).reset(agent)

    state = agent.optimizer.state_dict()
    for which in before:
        for name, value in values(agent.parameters(which)).items():
            shrunk = name.startswith(("encoder.", "loss_terms.spr.transition."))
            keep = 0.8 if shrunk else 0
            expected = keep * before[which][name] + (1 - keep) * fresh[which][name]
            np.testing.assert_allclose(value, expected, atol=1e-7, err_msg=name)
            assert all((part[name] == 7 * shrunk).all() for part in state.values()), name
    assert not np.allclose(*(draw["head.actions.weight"] for draw in fresh.values()))
    assert torch.equal(agent.policy(PIXELS), agent.online(PIXELS))
    assert agent.horizon == (10, pytest.approx(0.97), 5)


def test_a_redo_step_by_hand():
    spec = EnvSpec((2,), "float32", 1, ("a", "b"))
    agent = make_agent(spec, network={"hidden_units": 3})
    first, second, last = "encoder.1", "head.hidden.dense", "head.actions"
    given = {
        f"{first}.weight": [[1, 0], [0.02, 0], [0, 1]],
        f"{first}.bias": [0, 0.01, 0],
        f"{second}.weight": [[1, 1, 1], [2, 0, 1], [-1, 1, -1]],
        f"{second}.bias": [0, 0, 0.5],
        f"{last}.weight": [[1, 2, 3], [4, 5, 6]],
        f"{last}.bias": [1, 1],
    }
    agent.load_weights({name: np.array(value, "f4") for name, value in given.items()})
    observations = torch.tensor([[1.0, 2.0], [3.0, 0.0]])
    # The layers' mean activities are (2, 0.05, 1) and (3.05, 5, 0).
    scores = unit_activity(agent.online, observations)
    np.testing.assert_allclose(scores[first], np.array([2, 0.05, 1]) / (3.05 / 3), rtol=1e-6)
    np.testing.assert_allclose(
        scores["head.hidden"], np.array([3.05, 5, 0]) / (8.05 / 3), rtol=1e-6
    )
    assert RecycleDormant(1).recycle(agent, observations) == pytest.approx(2 / 6)

    new = np.nan  # drawn afresh
    expected = {
        f"{first}.weight": ([[1, 0], [new, new], [0, 1]], [[1, 1], [0, 0], [1, 1]]),
        f"{first}.bias": ([0, 0, 0], [1, 0, 1]),
        f"{second}.weight": (
            [[1, 0, 1], [2, 0, 1], [new, 0, new]],
            [[1, 0, 1], [1, 0, 1], [0] * 3],
        ),
        f"{second}.bias": ([0, 0, 0], [1, 1, 0]),
        f"{last}.weight": ([[1, 2, 0], [4, 5, 0]], [[1, 1, 0], [1, 1, 0]]),
        f"{last}.bias": ([1, 1], [1, 1]),
    }
    state, target = agent.optimizer.state_dict(), values(agent.parameters("target"))
    for name, value in values(agent.parameters()).items():
        weights, moments = map(np.array, expected[name])
        drawn = np.isnan(weights)
        assert np.array_equal(value[~drawn], weights[~drawn]), name
        assert (value[drawn] != np.array(given[name], "f4")[drawn]).all()
        assert (abs(value[drawn]) > 0).all() and (abs(value[drawn]) <= (6 / 5) ** 0.5).all()  # noqa: PT018
        assert all(np.array_equal(state[kind][name], 7 * moments) for kind in ("mean", "square"))
        assert state["steps"][name] == 7
        np.testing.assert_allclose(target[name], given[name])


@pytest.mark.parametrize(
    "network",
    [
        {"encoder": "nature", "dueling": True, "noisy": True, "head": "c51"},
        {"encoder": "small", "padding": "same", "head": "iqn"},
        {"encoder": "impala", "dueling": True, "shared_hidden": True},
    ],
)
def test_recycling_dead_units_revives_them_and_changes_no_q_value(network):
    agent = make_agent(network=network | {"hidden_units": 8})
    with torch.no_grad():
        for layer in hidden_layers(agent.online):
            layer.incoming[0].bias[1::3] = -1e3
    before = agent.online(PIXELS)
    assert RecycleDormant(1, threshold=0).recycle(agent, PIXELS) >= 0.3
    torch.testing.assert_close(agent.online(PIXELS), before)
    assert all(scores[1::3].any() for scores in unit_activity(agent.online, PIXELS).values())
