"""Each head with each target rule, against float64 loops written from the papers' formulas."""

import math

import numpy as np
import pytest
import torch

from dqn.agent import Agent
from dqn.agent.targets import munchausen_rule
from dqn.agent.transfer import to_device
from dqn.networks import Use, build_network
from dqn.networks.losses import project, quantile_huber
from dqn.replay.rollout import lambda_returns
from dqn.settings import AgentSettings
from dqn.types import EnvSpec

from batches import batch_of

SPEC = EnvSpec((3,), "float32", 1, tuple("abcd"))
SUPPORT = np.linspace(-2, 2, 9)
TEMPERATURE, ALPHA, LOWEST = 0.3, 0.9, -0.4


def huber(error, kappa=1.0):
    return error**2 / 2 if abs(error) <= kappa else kappa * (abs(error) - kappa / 2)


def log_policy(q_values):
    return [q / TEMPERATURE - math.log(sum(np.exp(q_values / TEMPERATURE))) for q in q_values]


def categorical_loss(logs, outcomes):
    """Algorithm 1 of Bellemare et al., on (target value, probability) pairs."""
    mass, width = np.zeros(len(SUPPORT)), SUPPORT[1] - SUPPORT[0]
    for value, probability in outcomes:
        place = (min(max(value, SUPPORT[0]), SUPPORT[-1]) - SUPPORT[0]) / width
        lower, upper = math.floor(place), math.ceil(place)
        mass[lower] += probability * (upper - place if upper > lower else 1)
        mass[upper] += probability * (place - lower)
    divergence = sum(m * (math.log(m) - log) for m, log in zip(mass, logs, strict=True) if m)
    return -mass @ logs, divergence


def quantile_loss(quantiles, fractions, targets):
    pairs = [(t - q, tau) for q, tau in zip(quantiles, fractions, strict=True) for t in targets]
    loss = sum(abs(tau - (error < 0)) * huber(error) for error, tau in pairs) / len(targets)
    return loss, np.mean([abs(error) for error, _ in pairs])


def record(network):
    """What each pass gave, as (use, q_values, outputs, fractions) in float64."""
    passes = []

    def hook(_, inputs, prediction):
        arrays = [None if t is None else t.detach().double().numpy() for t in prediction[:3]]
        passes.append((inputs[1], *arrays))

    network.head.register_forward_hook(hook)
    return passes


@pytest.mark.parametrize("extras", [False, True])
@pytest.mark.parametrize("rule", ["max", "double", "munchausen", "munchausen online"])
@pytest.mark.parametrize("head", ["scalar", "c51", "qr", "iqn"])
def test_losses_equal_the_papers(head, rule, extras):
    network = {"head": head, "hidden_units": 8, "dueling": extras, "noisy": extras, "quantiles": 5}
    network |= {
        "c51": {"atoms": 9, "low": -2, "high": 2},
        "iqn": {"samples": 3, "target_samples": 6},
    }
    soft = {"temperature": TEMPERATURE, "lowest": LOWEST, "online_bonus": " " in rule}
    settings = AgentSettings(network=network, target={"rule": rule.split()[0], "munchausen": soft})
    agent, rng = Agent(build_network(SPEC, settings.network), settings, 0), np.random.default_rng(0)
    agent.target.load_weights(build_network(SPEC, settings.network, seed=1).weights())
    states, next_states = 5 * rng.normal(size=(2, 24, 3)).astype(np.float32)
    rewards, discounts = rng.choice([-3, -1, 0, 0.3, 1, 3], 24), rng.choice([0, 0.5, 0.9, 1], 24)
    batch = batch_of(
        states, rng.integers(4, size=24), rewards, next_states, discounts, rng.random(24)
    )
    given = {
        (name, when): net.q_values(inputs)
        for name, net in (("online", agent.online), ("target", agent.target))
        for when, inputs in (("now", states), ("next", next_states))
    }
    online, target = record(agent.online), record(agent.target)
    result = agent.update(batch)

    (_, next_q, next_outputs, _), (use, q_values, outputs, fractions) = target[0], online[-1]
    assert (target[0][0], use) == (Use.TARGET, Use.LEARN)
    asked = (target[-1] if rule == "munchausen" else online[0])[1]
    is_fixed = not extras and head != "iqn"  # so each pass can be told by its input
    if is_fixed or rule.startswith("munchausen"):  # whose bonus has no noise
        which = {"double": ("online", "next"), "munchausen": ("target", "now")}
        np.testing.assert_allclose(asked, given[which.get(rule, ("online", "now"))], atol=1e-6)
    if is_fixed:
        np.testing.assert_allclose(next_q, given["target", "next"], atol=1e-6)
    if head == "c51":
        np.testing.assert_allclose(q_values, np.exp(outputs) @ SUPPORT, atol=1e-6)
    expected = []
    for row, action in enumerate(batch.actions):
        reward, discount, extra = rewards[row], discounts[row], np.zeros(4)
        policy = np.eye(4)[(asked if rule == "double" else next_q)[row].argmax()]
        if rule.startswith("munchausen"):
            logs = np.array(log_policy(next_q[row]))
            policy, extra = np.exp(logs), -TEMPERATURE * logs
            reward += ALPHA * max(TEMPERATURE * log_policy(asked[row])[action], LOWEST)
        if head == "c51":
            outcomes = [
                (reward + discount * (atom + policy @ extra), policy[a] * math.exp(log))
                for a in range(4)
                for atom, log in zip(SUPPORT, next_outputs[row, a], strict=True)
            ]
            expected.append(categorical_loss(outputs[row, action], outcomes))
            continue
        targets = [reward + discount * policy @ (z + extra) for z in next_outputs[row].T]
        if head == "scalar":
            error = targets[0] - q_values[row, action]
            expected.append((huber(error), error))
        else:
            taus = fractions[row] if head == "iqn" else [0.1, 0.3, 0.5, 0.7, 0.9]
            expected.append(quantile_loss(outputs[row, action], taus, targets))
    losses, errors = np.array(expected).T
    np.testing.assert_allclose(result.td_errors, errors, atol=1e-5)
    assert result.loss.item() == pytest.approx(np.mean(losses * batch.weights), rel=1e-5)


@pytest.mark.parametrize(("rule", "chooser"), [("max", "target"), ("double", "online")])
def test_which_network_picks_iqns_next_action(rule, chooser):
    """It picks as it would act, and not by the random quantiles that then make the target."""
    network = {"head": "iqn", "hidden_units": 8, "iqn": {"samples": 3, "target_samples": 2}}
    settings = AgentSettings(network=network, target={"rule": rule})
    agent, rng = Agent(build_network(SPEC, settings.network), settings, 0), np.random.default_rng(0)
    agent.target.load_weights(build_network(SPEC, settings.network, seed=1).weights())
    for each in (agent.online, agent.target):
        each.head.actions.bias.data.zero_()  # or one action would be best in every state
    states, next_states = 20 * rng.normal(size=(2, 64, 3)).astype(np.float32)
    picks = {
        name: getattr(agent, name).greedy_actions(next_states) for name in ("online", "target")
    }
    online, target = record(agent.online), record(agent.target)
    result = agent.update(batch_of(states, [0] * 64, [0] * 64, next_states, [1] * 64))

    next_quantiles, taken = target[0][2], online[-1][2][:, 0]
    picks["the samples"] = next_quantiles.mean(2).argmax(1)
    matching = []
    for name, actions in picks.items():
        distances = np.abs(next_quantiles[range(64), actions][:, None] - taken[:, :, None])
        if np.allclose(result.td_errors, distances.mean((1, 2)), atol=1e-5):
            matching.append(name)
    assert matching == [chooser]


def recorded_update(network, rule="max", count=8):
    """Updates a new agent once, on terminal steps that pay 3."""
    settings = AgentSettings(network=network | {"hidden_units": 8}, target={"rule": rule})
    agent = Agent(build_network(SPEC, settings.network), settings, 0)
    online, target, states = record(agent.online), record(agent.target), np.ones((count, 3), "f4")
    result = agent.update(batch_of(states, [0] * count, [3] * count, states, [0] * count))
    return result, online, target


def test_double_picks_the_next_action_with_noise():
    """All next states are the same, so only noise can make their Q-values differ."""
    _, online, _ = recorded_update({"noisy": True}, "double")
    assert online[0][1].std(axis=0).min() > 0.01


@pytest.mark.parametrize("head", ["qr", "iqn"])
def test_kappa_reaches_the_loss(head):
    """With every error below kappa, the loss is tau * error ** 2 / (2 * kappa)."""
    result, online, _ = recorded_update({"head": head, "kappa": 50})
    _, _, quantiles, levels = online[-1]
    expected = (levels * (3 - quantiles[:, 0]) ** 2 / 100).sum(1).mean()
    assert result.loss.item() == pytest.approx(expected, rel=1e-5)


def test_iqn_draws_as_many_uniform_levels_as_it_is_told_for_each_state():
    network = {"head": "iqn", "iqn": {"samples": 5, "target_samples": 7}}
    _, online, target = recorded_update(network, count=400)
    for levels, count in ((online[-1][3], 5), (target[0][3], 7)):
        assert levels.shape == (400, count)
        quartiles = np.quantile(levels, [0, 0.25, 0.5, 0.75, 1])
        np.testing.assert_allclose(quartiles, [0, 0.25, 0.5, 0.75, 1], atol=0.04)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([-1, 0, 1], [0.2, 0.3, 0.5]),  # exactly on the atoms
        ([0, 0, 0], [0, 1, 0]),
        ([-7, 1, 99], [0.2, 0, 0.8]),  # outside the support
        ([-0.5, 0.25, 1], [0.1, 0.325, 0.575]),
    ],
)
def test_the_projection_by_hand(values, expected):
    support = torch.tensor([-1.0, 0, 1])
    found = project(torch.tensor([values]).float(), torch.tensor([[0.2, 0.3, 0.5]]), support)
    np.testing.assert_allclose(found[0], expected, atol=1e-7)


@pytest.mark.parametrize(("kappa", "loss"), [(1, 0.640625), (0, 1.0), (2, 0.421875)])
def test_the_quantile_loss_by_hand(kappa, loss):
    """The errors are 0.5 and 3 at the fraction 0.25, and -1.5 and 1 at 0.75."""
    tensors = [torch.tensor([pair]) for pair in ([0.0, 2], [0.25, 0.75], [0.5, 3])]
    sizes = [huber(e, kappa) / kappa if kappa else abs(e) for e in (0.5, 3, -1.5, 1)]
    assert np.dot(sizes, [0.25, 0.25, 0.25, 0.75]) / 2 == pytest.approx(loss)
    assert quantile_huber(*tensors, kappa).item() == pytest.approx(loss)


def test_munchausen_by_hand():
    """Two equal actions have log-probability -ln 2; one that is 100 worse is clipped to -1."""
    states = np.float32([[0, 0], [0, 100]])
    batch = to_device(batch_of(states, [0, 0], [1, 1], states, [0.5, 0]), torch.device("cpu"))
    options = {"temperature": 0.1, "alpha": 0.9, "lowest": -1, "online_bonus": False}
    backup = munchausen_rule(batch, batch.next_states, None, lambda q, use: q, **options)
    assert backup.policy.tolist() == [[0.5, 0.5], [0, 1]]
    assert backup.rewards.tolist() == pytest.approx([1 - 0.04 * math.log(2), 0.1])


@pytest.mark.parametrize(
    ("trace", "returns"), [(0, [6, 12, 3, 4]), (1, [2.5, 12, 3, 4]), (0.5, [4.25, 12, 3, 4])]
)
def test_lambda_returns_by_hand(trace, returns):
    """Row 0 leads to 2, which terminates. Row 1 is truncated, and so is not followed by 3."""
    columns = ([1, 2, 3, 4], [0.5, 0.5, 0, 0], [10, 20, 30, 40], [2, -1, -1, -1])
    assert lambda_returns(*map(np.array, columns), trace).tolist() == returns


def test_c51_skips_an_infinite_target_that_its_support_would_hide():
    settings = AgentSettings(network={"head": "c51", "hidden_units": 4})
    agent, states = Agent(build_network(SPEC, settings.network), settings, 0), np.ones((1, 3), "f4")
    agent.update(batch_of(states, [0], [np.inf], states, [0.9]))
    assert not any(agent.optimizer.state_dict()["steps"].values())
