"""The equivalents for MPS, held to torch's own layers on the CPU. None of this runs on MPS."""

import copy
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dqn.networks import mps

from batches import assert_follows, pixel_agent, pixel_batch

MISSING_OR_WRONG = {"vdot", "adaptive_max_pool2d"}
NEED_PLAIN_LAYOUT = {"max_pool2d_with_indices", "native_batch_norm", "addcmul_", "lerp_"}


class Faults(TorchDispatchMode):
    """Collects the operations that would go wrong on MPS."""

    def __init__(self):
        super().__init__()
        self.found = set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result, name = operation(*args, **(kwargs or {})), operation.overloadpacket.__name__
        if name in MISSING_OR_WRONG or (name in NEED_PLAIN_LAYOUT and not args[0].is_contiguous()):
            self.found.add(name)
        if any(getattr(leaf, "dtype", None) is torch.float64 for leaf in tree_leaves(result)):
            self.found.add(f"{name} in float64")
        return result


def as_on_mps(*overrides):
    def place(module, device):
        with mock.patch.object(module, "to", return_value=module):  # so it stays on the CPU
            return mps.place(module, torch.device("mps"))

    with mock.patch("dqn.agent.agent.place", place), mock.patch("dqn.agent.term_set.place", place):
        return pixel_agent(*overrides)


def faults_of(agent):
    batch = pixel_batch(np.random.default_rng(0))
    steps = {"actions": batch.actions, "rewards": batch.rewards, "states": batch.next_states}
    steps |= {"terminated": batch.terminated, "mask": ~batch.terminated}
    batch = replace(batch, **{f"sequence_{name}": array[:, None] for name, array in steps.items()})
    torch.manual_seed(0)
    with Faults() as faults:
        agent.update(batch)
    return faults.found


@pytest.mark.parametrize("size", [6, 1, 13, (3, None), (5, 2)])
def test_adaptive_pooling_gives_the_cpus_values_and_gradients_even_with_ties(size):
    generator, plain = torch.Generator().manual_seed(0), nn.AdaptiveMaxPool2d(size)
    equivalent = mps.with_equivalents(copy.deepcopy(plain))
    for shape in [(11, 11), (12, 6), (7, 21), (1, 4)]:  # btr pools 11 by 11 to 6 by 6
        maps = torch.randint(4, (2, 3, *shape), generator=generator).float().requires_grad_()
        with Faults() as faults:
            ours = equivalent(maps)
        theirs = plain(maps)
        assert (torch.equal(ours, theirs), faults.found) == (True, set())
        upstream = torch.randint(100, theirs.shape, generator=generator).float()
        assert torch.equal(*(torch.autograd.grad(one, maps, upstream)[0] for one in (ours, theirs)))


BTR = ["agent=btr", "agent.network.impala.width=1"]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (BTR, {"vdot", "adaptive_max_pool2d", "max_pool2d_with_indices"}),
        (["agent=spr", "agent.loss_terms.spr.options.jumps=1"], {"native_batch_norm"}),
        (["agent.network.encoder=hadamax"], {"max_pool2d_with_indices"}),
        (["agent.network.encoder=pooled"], {"max_pool2d_with_indices"}),
    ],
)
def test_an_update_avoids_what_goes_wrong_on_mps_and_learns_the_same(overrides, expected):
    plain, agent = pixel_agent(*overrides), as_on_mps(*overrides)
    assert faults_of(plain) == {*expected, "addcmul_", "lerp_"}
    assert faults_of(agent) == set()
    for name, weight in plain.parameters().items():
        torch.testing.assert_close(agent.parameters()[name], weight, atol=1e-6, rtol=0)


def test_spectral_norms_follow_the_weights_and_are_stored_under_the_same_names():
    plain, agent = pixel_agent(*BTR), as_on_mps(*BTR)
    assert_follows(agent, plain, 1e-3)
    ours, theirs = agent.online.weights(), plain.online.weights()
    assert list(ours) == list(theirs)
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-5)
