"""The fused path against its oracle, which is the plain path in float64."""

import copy
import threading
import time
from contextlib import closing
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn

from dqn.agent import LossTerm
from dqn.agent.augmentation import augment
from dqn.agent.targets import max_rule
from dqn.agent.transfer import DeviceBatch, to_device
from dqn.backends.made_up import made_up_observations
from dqn.backends.numba.augmentation import fused_augment
from dqn.backends.numba.backend import NumbaBackend
from dqn.backends.numba.helper import Helper
from dqn.backends.numba.network import onednn
from dqn.backends.numba.network.passes import Pass
from dqn.backends.plain import PlainBackend
from dqn.networks import QNetwork, Use, build_network
from dqn.settings import AgentSettings, AugmentationSettings
from dqn.support.devices import CPU, torch_threads
from dqn.types import EnvSpec, Part, byte_spans

from batches import Backed, batch_of

SPEC = EnvSpec((1, 44, 44), "uint8", 4, tuple("abc"))
COUNT = 6
RAINBOW = {"head": "c51", "noisy": True, "dueling": True}
FAST = {
    **RAINBOW,
    "shared_hidden": True,
    "layer_norm": True,
    "normalize_input": True,
    "still_gain": 0.25,
}
SOFT = {"rule": "munchausen", "munchausen": {"temperature": 0.5}}
VECTORS = EnvSpec((5,), "float32", 2, tuple("abc"))
PLANES = Part((), "grid", (3, 5, 18), "bool")
PARTS = (
    Part(("map",), "symbols", (2, 4, 4), "uint8", count=3),
    Part(("heat",), "grid", (1, 4, 3), "float32"),
    Part(("side",), "discrete", (1,), "int64", count=3),
    Part(("speed",), "vector", (2,), "float32"),
    Part(("action_mask",), "mask", (3,), "bool"),
)
MASKED = EnvSpec((byte_spans(PARTS)[1],), "uint8", 1, tuple("abc"), parts=PARTS)
SCALED = {"scale_values": True, "normalize_input": "adaptive", "grid_channels": (4, 5)}
REGULARISED = {**SCALED, "dueling": True, "dueling_penalty": 0.3}
OF_DATA = {
    "cql": {"part": "cql", "weight": 0.7},
    "margin": {"part": "margin", "weight": 0.4},
}
CASES = {
    "vectors": {"network": {}, "spec": VECTORS},
    "regularised": {"network": {**REGULARISED, "layer_norm": True}, "spec": VECTORS},
    "planes": {
        "network": {**REGULARISED, "shared_hidden": True, "conv_layer_norm": True},
        "spec": EnvSpec(PLANES.shape, "bool", 1, tuple("abc"), parts=(PLANES,)),
    },
    "unpadded planes": {
        "network": {"grid_padding": False, "grid_channels": (4,), "dueling": True},
        "spec": EnvSpec(PLANES.shape, "bool", 1, tuple("abc"), parts=(PLANES,)),
    },
    "masked": {"network": SCALED, "target": {"rule": "double"}, "spec": MASKED},
    "soft masked": {"network": {**SCALED, "head": "c51"}, "target": SOFT, "spec": MASKED},
    "scaled hl_gauss": {"network": {**SCALED, "head": "hl_gauss"}},
    "cql": {"network": {**SCALED, "dueling": True}, "loss_terms": OF_DATA, "spec": MASKED},
    "cql on atoms": {"network": {"head": "hl_gauss"}, "loss_terms": OF_DATA, "spec": VECTORS},
    "cql on quantiles": {
        "network": {"head": "qr", "quantiles": 9, "dueling": True},
        "loss_terms": OF_DATA,
        "spec": VECTORS,
    },
    "regularised cql": {"network": REGULARISED, "loss_terms": OF_DATA, "spec": VECTORS},
    "nature": {"network": {"encoder": "nature"}},
    "efficient": {"network": {"encoder": "efficient"}, "loss": "mse"},
    "padded nature": {"network": {"encoder": "nature", "padding": "same"}, "loss": "half_mse"},
    "padded efficient": {"network": {"encoder": "efficient", "padding": "same", "still_gain": 0.5}},
    "fast": {
        "network": FAST,
        "optimizer": {"max_gradient_norm": 0.05},
        "policy_average_updates": 3,
    },
    "medium": {"network": {**FAST, "encoder": "medium", "head": "hl_gauss", "noisy": False}},
    "pooled": {"network": {**FAST, "encoder": "pooled", "head": "hl_gauss", "noisy": False}},
    "padded pooled": {"network": {"encoder": "pooled", "padding": "same", "conv_layer_norm": True}},
    "rainbow": {"network": RAINBOW, "target": {"rule": "double", "tau": 0.3}},
    "soft c51": {"network": {"head": "c51", "c51": {"low": -1, "high": 1}}, "target": SOFT},
    "hl_gauss": {"network": {"head": "hl_gauss", "layer_norm": True}, "target": {"rule": "double"}},
    "soft dueling": {"network": {"dueling": True, "noisy": True}, "target": SOFT},
    "online bonus": {"target": {**SOFT, "munchausen": {"temperature": 0.5, "online_bonus": True}}},
    "qr": {
        "network": {"head": "qr", "quantiles": 9, "kappa": 0.5, "dueling": True},
        "target": SOFT,
    },
    "qr at kappa 0": {"network": {"head": "qr", "quantiles": 9, "kappa": 0}},
    "adamw": {"optimizer": {"name": "adamw", "weight_decay": 5, "decay_vectors": False}},
    "rmsprop": {
        "optimizer": {"name": "rmsprop", "max_gradient_norm": 0.05},
        "policy_average_updates": 3,
    },
    "shifts": {"network": {"noisy": True}, "augmentation": {"shift_pixels": 2}},
    "brightness": {"network": FAST, "augmentation": {"shift_pixels": 3, "intensity": 0.1}},
    "padded brightness": {"network": {"padding": "same"}, "augmentation": {"intensity": 0.1}},
    "rollouts": {"network": {"conv_layer_norm": True, "layer_norm": True}, "bootstraps": False},
    "colour": {"network": FAST, "spec": EnvSpec((3, 46, 46), "uint8", 2, tuple("abc"))},
}


def make_agent(fused=True, spec=SPEC, bootstraps=True, dtype=torch.float32, **changes):
    # A large eps keeps Adam from blowing up the rounding of gradients that are nearly 0.
    base = {
        "network": {"encoder": "small", "hidden_units": 24},
        "optimizer": {"learning_rate": 0.003, "eps": 1e-3},
        "target": {"period_updates": 3},
    }
    settings = AgentSettings(**changes | {k: v | changes.get(k, {}) for k, v in base.items()})
    network = build_network(spec, settings.network).to(dtype)
    make = NumbaBackend if fused else lambda agent: PlainBackend(agent, "")
    agent = Backed(make, network, settings, 0, bootstraps=bootstraps)
    rng = np.random.default_rng(1)
    with torch.no_grad():  # so that no bias is 0, no gain is 1, and the networks differ
        for which in ("online", "target", "policy"):
            for parameter in agent.parameters(which).values():
                parameter += torch.from_numpy(rng.normal(0, 0.02, parameter.shape).astype("f4"))
    for network in {agent.online, agent.target, agent.policy} - {None}:
        network.value_scale.set_bounds(-2, 8)
    if settings.network.normalize_input:
        agent.fit_normalizer(screens(rng, 20, spec))
        for network in {agent.online, agent.target, agent.policy}:
            network.scaler.float().to(dtype)
    return agent


def screens(rng, count, spec=SPEC):
    """Sprites on stripes, so that windows repeat both within a screen and across the batch."""
    if not spec.is_image:
        return made_up_observations(spec, count, rng)
    images = np.zeros((count, *spec.observation_shape), np.uint8)
    images[:, :, ::8] = 90
    for channel in images.reshape(-1, *images.shape[2:]):
        for top, left in rng.integers(len(channel), size=(3, 2)):
            channel[top : top + 3, left : left + 2] = rng.choice([140, 255])
    return images


def make_batch(rng, spec=SPEC, count=COUNT, bootstraps=True):
    discounts = rng.choice([0, 0.9, 0.99], count) * bootstraps
    actions, rewards = (
        rng.integers(spec.num_actions, size=count),
        rng.choice([-2.5, 0, 0.3, 1], count),
    )
    states, next_states = screens(rng, count, spec), screens(rng, count, spec)
    actions = spec.random_actions(states, rng) if spec.is_masked else actions
    return batch_of(states, actions, rewards, next_states, discounts, rng.random(count))


def in_float64(batch):
    tensors = to_device(batch, CPU)
    return DeviceBatch(*(t.double() if t.is_floating_point() else t for t in tensors[:6]))


@pytest.fixture(autouse=True)
def same_noise(monkeypatch):
    """Torch draws other numbers in float64."""
    draw = torch.randn
    monkeypatch.setattr(
        torch, "randn", lambda *size, dtype=None, **more: draw(*size, **more).to(dtype)
    )


def assert_close(ours, oracle, tolerance=2e-5, name="", floor=1e-8):
    ours, oracle = np.asarray(ours, np.float64), np.asarray(oracle)
    assert np.abs(ours - oracle).max() <= tolerance * np.abs(oracle).max() + floor, name


def never_plain(agent):
    return mock.patch(
        "dqn.backends.numba.backend.taking", side_effect=AssertionError("the plain path ran")
    )


def assert_same_state(agent, oracle):
    ours, theirs = agent.state_dict(), oracle.state_dict()
    for part in ("networks", "optimizer"):
        for kind, arrays in theirs[part].items():
            for name, array in arrays.items():
                assert_close(ours[part][kind][name], array * 1.0, 1e-4, f"{kind} {name}")


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_loss_gradients_and_next_weights_equal_the_plain_path_in_float64(case):
    agent, oracle = make_agent(**case), make_agent(False, dtype=torch.float64, **case)
    agent.keep_gradients = oracle.keep_gradients = True
    rng, spec = np.random.default_rng(0), agent.online.spec
    for count in (COUNT, COUNT + 2, COUNT, COUNT):
        batch = make_batch(rng, spec, count, agent.target is not None)
        with never_plain(agent):
            ours, theirs = agent.update(batch), oracle.update(in_float64(batch))
        for name, value in zip(theirs._fields[:-1], theirs, strict=False):
            # Atoms from -10 to 10 cancel in a Q-value, so its rounding follows their size.
            floor = 1e-6 if name == "mean_q" else 1e-8
            assert_close(getattr(ours, name), value.detach(), name=name, floor=floor)
        for name, gradient in oracle.gradients.items():
            assert gradient.any(), name
            assert_close(agent.gradients[name], gradient, 1e-4, name)
        assert_same_state(agent, oracle)
    observations = screens(rng, 5, spec)
    for use in (Use.GREEDY, Use.EXPLORE):
        with agent.seeded_noise(), mock.patch.object(QNetwork, "forward", None):
            q_values = agent.backend.q_values(agent.actor, observations, use)
        with oracle.seeded_noise():
            assert_close(q_values, oracle.actor.q_values(observations, use), 1e-4)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("more", [{}, {"conv_layer_norm": True}, {"noisy": True}])
def test_windows_that_fill_a_block_for_onednn_change_nothing(more, monkeypatch):
    monkeypatch.setattr(onednn, "has_wider_vectors", lambda: True)
    monkeypatch.setattr(np, "resize", resize := mock.Mock(wraps=np.resize))
    case = {
        "network": {"encoder": "nature", **more},
        "spec": replace(SPEC, frame_shape=(1, 84, 84)),
    }
    test_loss_gradients_and_next_weights_equal_the_plain_path_in_float64(case)
    assert any(len(call.args[0]) < call.args[1] for call in resize.call_args_list)


class Penalty(LossTerm):
    """It holds two graphs through the encoder at once, and differentiates a gradient."""

    def forward(self, inputs):
        ahead = inputs.online.features(inputs.batch.next_states)
        gap = (ahead - inputs.features).square().sum(1)
        weight = inputs.online.encoder[0].weight
        (slope,) = torch.autograd.grad(gap.sum(), weight, create_graph=True)
        return gap + slope.square().sum()


def cautious_rule(batch, next_q, online, target):
    return max_rule(batch, next_q.minimum(online(batch.next_states)), online, target)


TERMS = "the agent has loss terms"
PARTLY_PLAIN = {
    "penalty": ({"loss_terms": {"own": {"part": f"{__name__}.Penalty"}}}, TERMS),
    "rule": (
        {"target": {"rule": f"{__name__}.cautious_rule"}},
        "the target rule has no fused form",
    ),
    "brightness": (
        {
            "loss_terms": {"own": {"part": f"{__name__}.Penalty"}},
            "augmentation": {"intensity": 0.1},
        },
        TERMS,
    ),
    "iqn": ({"network": {"head": "iqn"}}, "the head has no fused form"),
}


@pytest.mark.parametrize(("case", "reason"), PARTLY_PLAIN.values(), ids=PARTLY_PLAIN)
def test_other_parts_take_the_plain_path_and_keep_the_fused_encoder(case, reason):
    agent, plain = make_agent(**case), make_agent(False, **case)
    agent.keep_gradients = plain.keep_gradients = True
    assert agent.backend.unsupported_reason() == reason
    rng = np.random.default_rng(0)
    for count in (COUNT, COUNT + 2, COUNT):
        batch = make_batch(rng, count=count)
        with mock.patch.object(QNetwork, "encode", side_effect=AssertionError("the layers ran")):
            loss = agent.update(batch).loss
        assert_close(loss, plain.update(batch).loss)
        for name, gradient in plain.gradients.items():
            assert_close(agent.gradients[name], gradient, 1e-4, name)
    assert (
        len(agent.backend._networks[agent.online]._features._pool) <= 2
    )  # each update uses them again


@pytest.mark.parametrize("pixels", [1, 4, 9])
def test_augmentation_is_the_plain_one_to_the_bit_even_for_shifts_beyond_the_edge(pixels):
    images = torch.randint(256, (40, 2, 5, 7), dtype=torch.uint8)
    settings, results = AugmentationSettings(shift_pixels=pixels, intensity=0.1), []
    for function in (augment, fused_augment):
        torch.manual_seed(0)
        results.append(function(images, settings))
    assert torch.equal(*results)


def state_of(agent):
    state = agent.state_dict()
    return copy.deepcopy([state["networks"], state["optimizer"]])


@pytest.mark.parametrize("head", ["scalar", "c51", "hl_gauss", "qr"])
@pytest.mark.parametrize("fault", ["reward", "infinite reward", "weight", "online", "target"])
def test_a_value_that_is_not_finite_is_reported_and_moves_nothing(head, fault):
    changes = {"network": {"head": head, "quantiles": 9}, "policy_average_updates": 3}
    agent, plain = make_agent(**changes), make_agent(False, **changes)
    batch = make_batch(np.random.default_rng(0))
    agent.update(batch), plain.update(batch)
    spoilt = {"reward": batch.rewards, "infinite reward": batch.rewards, "weight": batch.weights}
    spoilt.get(fault, np.zeros(3))[2] = np.inf if "infinite" in fault else np.nan
    for one in (agent, plain) if fault not in spoilt else ():
        one.parameters(fault)["encoder.2.weight"].data[0, 0, 0, 0] = np.nan
    before = state_of(agent)
    with never_plain(agent):
        results = agent.update(batch), plain.update(batch)
    ours, theirs = ([bool(r[at].isfinite()) for at in (3, 0, 4)] for r in results)
    assert ours.index(False) == theirs.index(False)  # the link that the guards name
    after = state_of(agent)
    if fault == "online":  # the plain path's average takes a NaN times 0
        del before[0]["policy"], after[0]["policy"]
    np.testing.assert_equal(after, before)


@pytest.mark.parametrize("case", ["rainbow", "qr"])
def test_the_second_thread_changes_no_bit(case, monkeypatch):
    monkeypatch.setattr("dqn.backends.numba.network.map_layer.SHARED_FROM", 0)
    monkeypatch.setattr("dqn.backends.numba.helper.SMALLEST_TASK", 0)
    monkeypatch.setattr("dqn.backends.numba.adam.SHARED_FROM", 0)
    alone, helped = (make_agent(**CASES[case], policy_average_updates=3) for _ in range(2))
    rng, threads, forward = np.random.default_rng(0), set(), Pass.forward

    def slow_forward(*arguments):
        threads.add(threading.current_thread())
        time.sleep(0.002)  # or a busy machine would leave all tasks to the caller
        return forward(*arguments)

    monkeypatch.setattr(Pass, "forward", slow_forward)
    helped.backend = NumbaBackend(helped, threads=2)
    with torch_threads(1), closing(helped.backend):
        while helped.updates < 4 or (len(threads) < 2 and helped.updates < 200):
            batch = make_batch(rng)
            assert torch.equal(alone.update(batch).td_errors, helped.update(batch).td_errors)
    assert len(threads) == 2
    np.testing.assert_equal(state_of(helped), state_of(alone))


def test_an_error_in_the_second_thread_reaches_the_caller():
    helper, begun = Helper(2), threading.Event()
    helper.share_threads(True)

    def work_together():
        with helper.together():
            helper.defer(lambda: (begun.set(), 1 / 0))
            begun.wait()

    with pytest.raises(ZeroDivisionError):
        work_together()
    with torch_threads(1):
        helper.share_threads(False)


def double_the_outputs(layer):
    return layer.register_forward_hook(lambda _, given, outputs: 2 * outputs)


def replace_forward(layer):
    layer.forward = lambda inputs, *_: inputs.tanh()


def replace_memory(layer):
    layer.weight.data = layer.weight.data * 0.5


MEDDLING = {
    "encoder hook": (lambda n: double_the_outputs(n.encoder[2]), "the encoder has hooks"),
    "head hook": (lambda n: double_the_outputs(n.head.hidden), "the head has hooks"),
    "gradient hook": (
        lambda n: n.encoder[0].weight.register_hook(torch.neg),
        "the encoder has hooks",
    ),
    "layer": (
        lambda n: setattr(n.head.hidden, "activation", nn.Tanh()),
        "the head has no fused form",
    ),
    "method": (lambda n: replace_forward(n.encoder[1]), "a method of the encoder was replaced"),
    "memory": (lambda n: replace_memory(n.head.actions), None),
    "frozen": (lambda n: n.encoder.requires_grad_(False), None),
}


@pytest.mark.parametrize(("meddle", "reason"), MEDDLING.values(), ids=MEDDLING)
def test_a_change_to_the_network_in_mid_run_takes_effect(meddle, reason):
    agents, rng = (
        (make_agent(**CASES["fast"]), make_agent(False, **CASES["fast"])),
        np.random.default_rng(0),
    )
    for meddles in (True, False):
        batch = make_batch(rng)
        for agent in agents:
            agent.update(batch)
            agent.backend.q_values(agent.online, batch.states, Use.GREEDY)
            if meddles:
                meddle(agent.online)
    assert agents[0].backend.unsupported_reason() == reason
    assert_same_state(*agents)
    assert_close(*(a.backend.q_values(a.online, batch.states, Use.GREEDY) for a in agents), 1e-4)


@pytest.mark.parametrize("shared_from", [0, 10**9])
@pytest.mark.parametrize("streams", [["hidden"], ["hidden", "value_hidden"]])
def test_weights_that_lie_transposed_may_be_replaced(streams, shared_from, monkeypatch):
    monkeypatch.setattr("dqn.backends.numba.network.map_layer.SHARED_FROM", shared_from)
    agents = [make_agent(fused, **CASES["qr"], policy_average_updates=3) for fused in (True, False)]
    assert not agents[0].online.head.hidden.dense.weight.is_contiguous()
    for batch in [make_batch(np.random.default_rng(seed)) for seed in range(3)]:
        for agent in agents:
            agent.update(batch)
            for name in streams:
                weight = getattr(agent.online.head, name).dense.weight
                weight.data = weight.data.contiguous() * 0.5
    assert_same_state(*agents)


def test_a_copy_of_an_agent_learns_by_itself():
    agent, batch = make_agent(**CASES["fast"]), make_batch(np.random.default_rng(0))
    agent.update(batch)
    twin, before = copy.deepcopy(agent), state_of(agent)
    with never_plain(twin):
        twin.update(batch)
    np.testing.assert_equal(state_of(agent), before)
    agent.update(batch)
    np.testing.assert_equal(state_of(agent), state_of(twin))


def test_a_batch_that_kernels_would_misread_is_left_to_torch():
    agent, batch = make_agent(), make_batch(np.random.default_rng(0))
    with pytest.raises(RuntimeError, match="out of bounds"):
        agent.update(replace(batch, actions=batch.actions + 3))
    with pytest.raises(RuntimeError):
        agent.update(replace(batch, next_states=batch.next_states[:, :, :20]))
    strided = replace(batch, states=np.asfortranarray(batch.states))
    assert make_agent().update(strided).loss == make_agent().update(batch).loss
