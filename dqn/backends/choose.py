"""From the settings and the machine to the fastest way that gives the plain code's results."""

import logging
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from dqn.agent import Agent
from dqn.agent.data_sources import DemonstrationSource, FixedRolloutSource
from dqn.agent.sources import ReplaySource, RolloutSource
from dqn.backends import made_up
from dqn.backends.check import find_difference
from dqn.backends.cuda.backend import CudaBackend
from dqn.backends.cuda.comparison import first_mismatch
from dqn.backends.cuda.mirror import Mirror
from dqn.backends.cuda.priorities import DevicePriorities
from dqn.backends.cuda.sources import DeviceReplaySource, DeviceRolloutSource
from dqn.backends.numba.backend import NumbaBackend
from dqn.backends.numba.network.network import FusedNetwork
from dqn.backends.numba.replay import FusedPrioritizedSampler, FusedReplayBuffer
from dqn.backends.plain import PlainBackend
from dqn.backends.protocol import Backend
from dqn.errors import explain
from dqn.networks import ILLEGAL_Q, QNetwork
from dqn.replay import PrioritizedSampler, ReplayBuffer, UniformSampler
from dqn.settings import Settings
from dqn.support.edits import edited_files
from dqn.support.progress import Stopwatch
from dqn.types import Array, Batch, EnvSpec, Horizon

logger = logging.getLogger(__name__)
GIVES_WAY = "%s is left out, as %s. The plain code runs in its place, which is slower."


def choose_backend(
    settings: Settings, agent: Agent, threads: int = 1, graphs: bool = False
) -> Backend:
    runner, device = settings.runner, agent.device.type
    if agent.online.memory:
        return PlainBackend(agent, "the network has memory")
    if runner.compile:  # it has graphs of its own, and frees cuBLAS's memory under any others
        return PlainBackend(agent, "runner.compile is on", compiled=True)
    if not (runner.fused or graphs):
        return PlainBackend(agent, "runner.fused is off")
    if reason := _edits("agent/", "networks/"):
        return PlainBackend(agent, reason)
    backend: Backend
    if graphs or device == "cuda":  # a graph is compared with the plain call when it is recorded
        backend, name = CudaBackend(agent, graphs, runner.fused), "The CUDA backend"
        difference = find_difference(agent, CudaBackend, with_encoder=False)
    elif device == "cpu":
        backend = numba = NumbaBackend(agent, threads)
        make = partial(NumbaBackend, by_autograd=numba.unsupported_reason() is not None)
        name, difference = "The Numba backend", find_difference(agent, make, numba.covers_encoder())
    else:
        return PlainBackend(agent, "no backend covers this device")
    if difference:
        logger.warning(GIVES_WAY, name, difference)
        backend.close()
        return PlainBackend(agent, "the fast backend gave other results in its trial")
    return backend


def _edits(*folders: str) -> str | None:
    edited = [f"dqn/{name}" for name in edited_files() if name.startswith(folders)]
    return f"you have edited {' and '.join(edited)}" if edited else None


def choose_q_function(network: QNetwork, fused: bool) -> Callable[[Array], Array]:
    """For a network that only plays greedily, as in an evaluation."""
    if network.memory:
        return network.q_values
    fast = FusedNetwork(network)
    if not fused or _edits("networks/") or fast.encoder_reason():
        return network.q_values
    observations = made_up.made_up_observations(network.spec, 2, np.random.default_rng(0))
    found, due = fast.q_values(observations), network.q_values(observations)
    size = np.abs(due[~(due < ILLEGAL_Q / 2)]).max()
    rounding = 1e-3 * size + 1e-4 * float(network.value_scale.scale)
    if np.allclose(found, due, 0, np.nan_to_num(rounding), equal_nan=True):
        return fast.q_values
    logger.warning(GIVES_WAY, "The Numba backend", "it gives other Q-values than the plain code")
    return network.q_values


class ReplayKind(NamedTuple):
    buffer: Callable[..., ReplayBuffer] = ReplayBuffer
    prioritized: Callable[[int, int, float], UniformSampler] = PrioritizedSampler
    is_on_device: bool = False


PLAIN_REPLAY = ReplayKind()


def choose_replay(settings: Settings, spec: EnvSpec, device: torch.device | None) -> ReplayKind:
    """With a `device`, batches are to be assembled there."""
    kind, agent = PLAIN_REPLAY, settings.agent
    horizon = Horizon(agent.n_step, agent.gamma)
    if agent.network.memory:
        return kind

    def empty(kind: ReplayKind) -> ReplayBuffer:
        capacity, sampling = made_up.REPLAY_CAPACITY, settings.buffer.sampling
        return kind.buffer(
            spec,
            capacity,
            kind.prioritized(0, capacity, 0.6) if sampling == "prioritized" else UniformSampler(0),
            num_envs=made_up.REPLAY_ENVS,
            n_step=agent.n_step,
            clip_rewards=settings.preprocessing.clip_rewards,
            life_loss_terminal=settings.life_loss_terminal,
            shaping_weight=0.5,
        )

    def sampled(kind: ReplayKind, horizon: Horizon) -> Batch:
        ids, errors = made_up.fill(replay := empty(kind), agent.n_step)
        replay.update_priorities(ids, errors)
        return replay.sample(replay.size, 0.5, horizon)

    def by_kernels(fast: ReplayKind) -> str | None:
        found, due = (vars(sampled(each, horizon)) for each in (fast, PLAIN_REPLAY))
        return next((name for name in due if not np.array_equal(found[name], due[name])), None)

    def on_device(fast: ReplayKind) -> str | None:
        assert device is not None
        due = sampled(PLAIN_REPLAY, with_sequences := horizon._replace(sequence_steps=2))
        with closing(Mirror(replay := empty(fast), device, replay.capacity)) as mirror:
            ids, errors = made_up.fill(replay, agent.n_step)
            replay.sampler.update(ids % replay.capacity, errors)
            slots, weights = replay.sampler.draw(replay.size, replay.size, 0.5)
            if not np.array_equal(slots, due.ids % replay.capacity):
                return "draws"
            if weights is not None and not np.allclose(weights, np.asarray(due.weights)):
                return "weights"
            mirror.catch_up()
            return first_mismatch(mirror, with_sequences, due)

    if settings.runner.fused and not settings.learns_from_rollouts:
        fused = ReplayKind(FusedReplayBuffer, FusedPrioritizedSampler)
        kind = fused if _agrees("Numba's replay", by_kernels, fused) else kind
    if device:
        mirrored = ReplayKind(kind.buffer, partial(DevicePriorities, device=device), True)
        kind = mirrored if _agrees("The replay on the device", on_device, mirrored) else kind
    return kind


def _agrees(name: str, compare: Callable[[ReplayKind], str | None], kind: ReplayKind) -> bool:
    try:
        reason = _edits("replay/") or (
            (field := compare(kind)) and f"it gives other {field} than the plain code"
        )
    except Exception as error:
        reason = f"its trial failed ({explain(error).splitlines()[0]})"
    if reason:
        logger.warning(GIVES_WAY, name, reason)
    return not reason


def choose_source(
    settings: Settings,
    agent: Agent,
    replay: ReplayBuffer,
    backend: Backend,
    mirror: Mirror | None,
    watch: Stopwatch,
    demonstrations: ReplayBuffer | None = None,
) -> ReplaySource:
    parts = (agent, replay, settings.buffer, watch)
    if demonstrations:
        return DemonstrationSource(*parts, demonstrations, settings.data)
    cuda = backend if isinstance(backend, CudaBackend) else None
    if not settings.learns_from_rollouts:
        graphs = bool(cuda and cuda.uses_graphs)
        return DeviceReplaySource(*parts, mirror, graphs) if mirror else ReplaySource(*parts)
    if mirror:
        return DeviceRolloutSource(*parts, mirror, cuda or CudaBackend(agent))
    kind = FixedRolloutSource if replay.is_fixed else RolloutSource
    return kind(*parts, backend.q_values)
