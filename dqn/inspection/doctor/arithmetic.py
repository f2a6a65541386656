"""Holds a device's Q-values, gradients and updates to those of plain PyTorch on the CPU."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from dqn.agent import Agent
from dqn.networks import build_network
from dqn.settings import Settings
from dqn.support.devices import CPU, computing_on, tensor_operations_only
from dqn.training.build import build_agent
from dqn.types import Batch, EnvSpec

SPEC = EnvSpec((1, 84, 84), "uint8", 4, tuple("abcd"))
SAMPLES = 4


class Gaps(NamedTuple):
    """Each is the norm of the difference, as a share of the norm of the plain result."""

    q_values: float
    gradients: float
    update: float


class _SameNoise(TorchFunctionMode):
    """Each device has random numbers of its own, so this draws them all on the CPU."""

    def __init__(self) -> None:
        super().__init__()
        self._generator = torch.Generator().manual_seed(0)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = kwargs or {}
        if func not in (torch.rand, torch.randn, torch.randint):
            return func(*args, **options)
        drawn = func(*args, **options | {"device": CPU, "generator": self._generator})
        return drawn.to(options.get("device", CPU))


def measure_gaps(settings: Settings, device: torch.device) -> Gaps:
    """Both agents begin from the same weights, and make one update on the same batch."""
    agent = build_agent(settings, SPEC, device)
    plain = settings.agent.model_copy(update={"precision": "float32"})
    reference = Agent(build_network(SPEC, plain.network), plain, seed=0)
    reference.load_weights(agent.online.weights())
    with computing_on(device, settings.runner.tf32):
        ours = _outcome(agent)
    with tensor_operations_only():
        theirs = _outcome(reference)
    pairs = zip(ours, theirs, strict=True)
    return Gaps(*(float((found - due).norm() / due.norm()) for found, due in pairs))


def _outcome(agent: Agent) -> tuple[Tensor, Tensor, Tensor]:
    rng, flags = np.random.default_rng(0), np.zeros(SAMPLES, bool)
    states, next_states = rng.integers(256, size=(2, SAMPLES, *SPEC.observation_shape), dtype="u1")
    rewards, discounts = rng.random((2, SAMPLES), np.float32)
    numbers = np.arange(SAMPLES)
    batch = Batch(states, numbers, rewards, next_states, flags, flags, discounts, numbers)
    q_values, before = agent.online.q_values(states), _joined(agent.parameters().values())
    agent.keep_gradients = True
    with _SameNoise():
        agent.update(batch)
    change = _joined(agent.parameters().values()) - before
    return torch.from_numpy(q_values), _joined(agent.gradients.values()), change


def _joined(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().cpu().flatten() for tensor in tensors])
