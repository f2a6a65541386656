"""What a run will need, and whether this machine has it."""

import math
import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch

from dqn.agent.term_set import TermSet
from dqn.backends.cuda.mirror import ROW_BYTES
from dqn.data.loading import survey
from dqn.envs import make_game
from dqn.envs.player import Player
from dqn.errors import ConfigError
from dqn.networks import QNetwork, build_network
from dqn.replay.pixels import SMALL_FRAME_BYTES, stored_bytes
from dqn.runs.checkpoint import CheckpointStore
from dqn.runs.folder import RunFolder
from dqn.runs.location import locate
from dqn.settings import EpsilonSettings, GuardSettings, MetricsSettings, Settings
from dqn.support import hardware
from dqn.support.devices import CPU
from dqn.support.plugins import on_copies
from dqn.support.terminal import size
from dqn.training.build import Resources, build_runner, frames_held
from dqn.training.gpu_plan import REPLAY_KEY, free_gpu_bytes
from dqn.types import EnvSpec

PROBE_STEPS = 100
COMPRESSION_MARGIN = 1.5  # a trained policy sees busier screens than a random one
BOOKKEEPING_BYTES = 50  # for each transition
HISTORY_BYTES = 35  # more, with memory
SHORT_EPISODE_STEPS = 20
MEMORY_FLOATS_A_UNIT = 16  # its gates and their gradients
LEARNER_BYTES = 150e6  # what torch allocates once it computes
NUMBA_BYTES = 110e6
GPU_LIBRARY_BYTES = 500e6  # cuDNN's and cuBLAS's kernels and working memory
GPU_WEIGHT_COPIES = 20  # three networks, moments and gradients, and their copies in a graph's check
GPU_BATCH_COPIES = 3  # a graph's working memory lies beside the plain call's
WORKER_BYTES = 70e6
ENV_BYTES = 3e6
IMPALA_FLOATS_A_PIXEL = 100  # its feature maps and their gradients, at width 1
HADAMAX_FLOATS_A_PIXEL = 400
PICKLE_BYTES = 100  # for each iteration in each pickle
MEASURE_SECONDS = 3.0
# Alike screens are quicker to learn from, so the measurement needs varied play.
MEASURE_WARMUP_STEPS = 2_000
MEASURE_EPSILON = EpsilonSettings(start=0.3, end=0.3)

_compressed_bytes: dict[str, float] = {}


@dataclass(frozen=True)
class Footprint:
    """Bytes, by the key that lowers them."""

    memory: dict[str, float]
    disk: dict[str, float]
    gpu: dict[str, float] = field(default_factory=dict)
    device: torch.device = CPU

    @property
    def needs(self) -> dict[str, dict[str, float]]:
        return {"memory": self.memory, "disk": self.disk, "GPU memory": self.gpu}

    def for_resources(self, resources: Resources) -> "Footprint":
        """The replay's copy on the device takes that device's memory, if there is one."""
        gpu = dict(self.gpu)
        copy = gpu.pop(REPLAY_KEY) * resources.device_replay
        added = {REPLAY_KEY: copy} if copy else {}
        if resources.device.type == "cuda":
            return replace(self, gpu=gpu | added, device=resources.device)
        return replace(self, memory=self.memory | added, gpu={})

    def free(self, folder: Path) -> dict[str, float]:
        """What the run's own checkpoints take counts as free."""
        on_gpu = {"GPU memory": free_gpu_bytes(self.device)} if self.device.type == "cuda" else {}
        return {
            "memory": hardware.free_memory_bytes(),
            "disk": hardware.free_disk_bytes(folder) + RunFolder(folder).checkpoint_bytes,
        } | on_gpu

    def describe(self, folder: Path) -> str:
        return ", ".join(
            f"{size(sum(self.needs[kind].values()))} of {kind} ({size(free)} free)"
            for kind, free in self.free(folder).items()
        )

    def check(self, folder: Path) -> None:
        for kind, free in self.free(folder).items():
            needs = self.needs[kind]
            if sum(needs.values()) > free:
                key = max(needs, key=needs.__getitem__)
                raise ConfigError(
                    f"This run needs about {size(sum(needs.values()))} of {kind}, and "
                    f"{size(free)} is free. Lower {key}, which accounts for {size(needs[key])}."
                )


def estimate_needs(settings: Settings, spec: EnvSpec, resources: Resources) -> Footprint:
    runner = settings.runner
    with (
        torch.device("cpu" if settings.agent.network.plugins else "meta"),
        torch.random.fork_rng([]),
    ):
        network = QNetwork(spec, settings.agent.network)
    weights = 4 * sum(parameter.numel() for parameter in network.parameters())
    observation = math.prod(spec.observation_shape)
    transition = _frame_bytes(settings, spec) + BOOKKEEPING_BYTES + _state_bytes(settings, network)
    held, recorded = (
        settings.transitions_stored,
        survey(settings).steps if settings.data_name else 0,
    )
    own = 0 if settings.dataset else 1  # a data set is read anew, and is in no checkpoint
    # Older checkpoints, and the one being written, hold on to frames that the ring has dropped.
    on_disk = min(
        runner.total_steps, held + settings.checkpoint.keep * min(held, runner.iteration_steps)
    )
    # The frames that a run has stored may be far busier than those of a short trial.
    stored = (
        CheckpointStore(folder.checkpoints).replay_bytes() if (folder := locate(settings)) else 0
    )
    iterations = runner.total_steps / runner.iteration_steps
    pickled = "pickle" in settings.metrics.collectors
    network_key = "agent.network.hidden_units or preprocessing.size"
    batch, batch_key = _batch_bytes(settings, spec, network), settings.agent.draws_key
    raw_frame = math.prod(spec.frame_shape) * np.dtype(spec.dtype).itemsize
    is_fused = runner.fused and not network.memory and resources.device.type == "cpu"
    return Footprint(
        gpu={
            REPLAY_KEY: frames_held(settings, spec) * (raw_frame + ROW_BYTES),
            network_key: GPU_WEIGHT_COPIES * weights + GPU_LIBRARY_BYTES,
            batch_key: GPU_BATCH_COPIES * batch,
        },
        memory={
            "buffer.capacity": max(own * held * transition, stored),
            "the number of steps in the data set": recorded * transition,
            network_key: 7 * weights + LEARNER_BYTES + is_fused * NUMBA_BYTES,
            batch_key: batch,
            "runner.num_envs": runner.num_envs * (ENV_BYTES + observation * 12),
            "runner.workers": resources.workers * WORKER_BYTES,
        },
        disk={
            "buffer.capacity": own * on_disk * transition,
            network_key: (5 * (settings.checkpoint.keep + 1) + 3) * weights,
            "runner.total_steps, or raise runner.iteration_steps": (
                pickled * PICKLE_BYTES * iterations**2 / 2
            ),
        },
    )


def _state_bytes(settings: Settings, network: QNetwork) -> float:
    """What the replay keeps of a memory for each step. Every episode's first state is stored."""
    unroll = settings.agent.unroll
    states = unroll.stored_state * (1 / unroll.stride + 1 / SHORT_EPISODE_STEPS)
    return HISTORY_BYTES + 4 * network.state_size * min(states, 1) if network.memory else 0


def _batch_bytes(settings: Settings, spec: EnvSpec, network: QNetwork) -> float:
    agent, sample = settings.agent, _sample_bytes(settings, spec, network)
    frames = agent.frames_per_update
    if agent.loss_terms:  # each later step that one asks for is in the batch, and may be encoded
        with on_copies(), torch.random.fork_rng([]):
            terms = TermSet(agent.loss_terms, build_network(spec, agent.network), CPU)
        frames *= 1 + terms.sequence_steps
    if network.memory:
        frames += agent.draws * (agent.unroll.context + agent.n_step)
        sample += 4 * MEMORY_FLOATS_A_UNIT * network.state_size
    return frames * sample


def _sample_bytes(settings: Settings, spec: EnvSpec, network: QNetwork) -> float:
    """What one sample of a batch takes inside an update, roughly."""
    shape = settings.agent.network
    pixels = sum(math.prod(part.shape[1:]) for part in spec.seen_parts if part.is_picture)
    floats = 4 * sum(map(math.prod, network.scaler.shapes))
    if shape.encoder == "impala":
        floats += IMPALA_FLOATS_A_PIXEL * shape.impala.width * pixels
    if shape.encoder == "hadamax":
        floats += HADAMAX_FLOATS_A_PIXEL * pixels
    if shape.head == "qr":
        floats += 6 * shape.quantiles**2
    if shape.head == "iqn":
        floats += 6 * shape.iqn.samples * network.head.hidden.dense.in_features
    return 4 * floats


def _frame_bytes(settings: Settings, spec: EnvSpec) -> float:
    raw = math.prod(spec.frame_shape) * np.dtype(spec.dtype).itemsize
    if not (settings.buffer.compress and raw > SMALL_FRAME_BYTES):
        return raw
    if settings.dataset:
        return survey(settings).frame_bytes
    # A sweep asks for each job. Only an Atari game is sure to give the same frames again.
    env, preprocessing = settings.env, settings.preprocessing
    if (key := repr((env, preprocessing))) not in _compressed_bytes or not env.is_bare_atari:
        with closing(make_game(env, preprocessing, seed=0)) as game:
            steps = Player(game, 0).play_at_random(PROBE_STEPS)[1:]
        _compressed_bytes[key] = stored_bytes(np.stack([step.frame for step in steps]))
    return min(raw, COMPRESSION_MARGIN * _compressed_bytes[key])


def measure_speed(
    settings: Settings, spec: EnvSpec, resources: Resources, least_seconds: float = MEASURE_SECONDS
) -> float:
    """Steps a second after the warm-up, from a few seconds of the real loop on a small replay."""
    least = settings.agent.draws + settings.runner.num_envs * settings.agent.n_step
    warmup = max(least, min(settings.runner.warmup_steps, MEASURE_WARMUP_STEPS))
    capacity = settings.buffer.capacity if settings.dataset else 4 * warmup
    brief = settings.model_copy(
        update={
            "runner": settings.runner.model_copy(update={"warmup_steps": warmup}),
            "buffer": settings.buffer.model_copy(update={"capacity": capacity}),
            "data": settings.data.model_copy(update={"pretrain_updates": 0}),
            "agent": settings.agent.model_copy(update={"epsilon": MEASURE_EPSILON}),
            "metrics": MetricsSettings(collectors=()),
            "guards": GuardSettings(max_events=100_000),
        }
    )
    with tempfile.TemporaryDirectory() as folder, on_copies(), ExitStack() as cleanup:
        runner = build_runner(brief, spec, resources, Path(folder), cleanup)
        runner.start()
        runner.data_checked = True
        while runner.agent.updates < 4:  # the first ones pay for kernels and graphs
            runner.advance()
        first, started = runner.progress.steps, time.monotonic()
        while time.monotonic() - started < least_seconds:
            updates = runner.agent.updates
            while runner.agent.updates == updates:  # a whole rollout, where there are those
                runner.advance()
        runner.learner.review()  # waits for the device
        return (runner.progress.steps - first) / (time.monotonic() - started)
