"""From settings to the parts of a runner."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from math import inf
from pathlib import Path

import torch

from dqn.agent import Agent
from dqn.agent.gpu.learner import DeviceLearner, DeviceRolloutLearner
from dqn.agent.guards import Guards
from dqn.agent.learner import Learner, RolloutLearner
from dqn.agent.rewards import RewardTerms, build_terms
from dqn.agent.term_set import weight_at
from dqn.envs import VectorEnv
from dqn.evaluation.evaluator import Evaluator
from dqn.metrics import CollectorDispatcher
from dqn.networks import build_network
from dqn.networks.heads import CategoricalHead
from dqn.replay import PrioritizedSampler, ReplayBuffer, UniformSampler
from dqn.replay.buffer import frame_room
from dqn.replay.custom_sampler import CustomSampler
from dqn.replay.device.mirror import Mirror
from dqn.replay.device.priorities import DevicePriorities
from dqn.replay.fused import FusedPrioritizedSampler, FusedReplayBuffer
from dqn.replay.rollout import RolloutBuffer
from dqn.runs.episode_log import EpisodeLog
from dqn.runs.folder import RunFolder
from dqn.runs.trust import custom_collectors
from dqn.schedules import Stream, derive_seed
from dqn.settings import Settings
from dqn.settings.fields import is_plugin
from dqn.settings.network import HEAD_RANGE
from dqn.support.devices import CPU, choose_device, computing_on, seeded, torch_threads
from dqn.support.hardware import reuse_freed_memory, usable_cores
from dqn.support.progress import Stopwatch
from dqn.training.callbacks.dispatch import Callbacks
from dqn.training.envs import build_envs, choose_workers, learning_dominates
from dqn.training.loop import Runner
from dqn.training.reporter import Reporter
from dqn.types import EnvSpec

GPU_REVIEW_UPDATES = 16
MOST_AUTO_THREADS = 8


@dataclass(frozen=True)
class Resources:
    device: torch.device
    threads: int
    workers: int
    device_replay: bool = False
    graphs: bool = False


def choose_resources(settings: Settings, spec: EnvSpec) -> Resources:
    """Share the usable cores between the learner's threads and the env workers."""
    device, cores, runner = choose_device(settings.device), usable_cores(), settings.runner
    on_cpu = device.type == "cpu"
    workers = choose_workers(settings, on_cpu)
    if runner.threads != "auto":
        return Resources(device, runner.threads, workers)
    if not (on_cpu and spec.is_image):
        return Resources(device, 1, workers)
    busy_workers = min(workers, cores // 4) if learning_dominates(settings, on_cpu) else workers
    return Resources(device, max(1, min(cores - busy_workers, MOST_AUTO_THREADS)), workers)


def build_sampler(settings: Settings, capacity: int, fused: bool = False) -> UniformSampler:
    buffer, seed = settings.buffer, derive_seed(settings.seed, Stream.REPLAY)
    if is_plugin(buffer.sampling):
        return CustomSampler(buffer.sampling, buffer.sampling_options, seed, capacity)
    if buffer.sampling == "prioritized":
        kind = FusedPrioritizedSampler if fused else PrioritizedSampler
        return kind(seed, capacity, buffer.priority_exponent)
    return UniformSampler(seed)


def build_rewards(settings: Settings, spec: EnvSpec) -> RewardTerms:
    seed = derive_seed(settings.seed, Stream.REWARD_TERMS)
    with seeded(CPU, seed):
        terms = build_terms(settings.agent, spec)
    return RewardTerms(terms, settings.runner.num_envs, settings.life_loss_terminal, seed)


def build_replay(settings: Settings, spec: EnvSpec, fused: bool = False) -> ReplayBuffer:
    buffer, agent, protocol = settings.buffer, settings.agent, settings.preprocessing
    make: Callable[..., ReplayBuffer] = FusedReplayBuffer if fused else ReplayBuffer
    if settings.learns_from_rollouts:
        make = partial(RolloutBuffer, trace_lambda=buffer.trace_lambda)
    return make(
        spec,
        settings.transitions_held,
        build_sampler(settings, settings.transitions_held, fused),
        num_envs=settings.runner.num_envs,
        n_step=agent.n_step,
        gamma=agent.gamma,
        clip_rewards=protocol.clip_rewards,
        life_loss_terminal=settings.life_loss_terminal,
        compress=buffer.compress,
        shaping_weight=weight_at(agent.rewards.shaping, 0),
    )


def build_agent(
    settings: Settings, spec: EnvSpec, device: torch.device, may_fuse: bool = True
) -> Agent:
    network = build_network(
        spec, settings.agent.network, derive_seed(settings.seed, Stream.WEIGHTS)
    )
    seed = derive_seed(settings.seed, Stream.EXPLORATION)
    runner, bootstraps = settings.runner, not settings.learns_from_rollouts
    fused = may_fuse and runner.fused
    return Agent(network, settings.agent, seed, device, runner.compile, bootstraps, fused)


def build_learner(
    settings: Settings,
    resources: Resources,
    agent: Agent,
    replay: ReplayBuffer,
    guards: Guards,
    watch: Stopwatch,
) -> Learner:
    buffer, device, rollouts = settings.buffer, resources.device, settings.learns_from_rollouts
    at_once = device.type == "cpu" or settings.guards.strict
    parts = (agent, replay, buffer, guards, watch, 1 if at_once else GPU_REVIEW_UPDATES)
    if not (resources.device_replay or resources.graphs):
        return (RolloutLearner if rollouts else Learner)(*parts)
    mirror = None
    if resources.device_replay:
        mirror = Mirror(replay, device, frames_held(settings, replay.frames.spec))
        if isinstance(replay.sampler, PrioritizedSampler):
            seed = derive_seed(settings.seed, Stream.REPLAY)
            exponent = buffer.priority_exponent
            replay.sampler = DevicePriorities(seed, replay.capacity, exponent, device)
    kind = DeviceRolloutLearner if rollouts else DeviceLearner
    return kind(*parts, mirror=mirror, graphs=resources.graphs, compiled=settings.runner.compile)


def frames_held(settings: Settings, spec: EnvSpec) -> int:
    held = min(settings.transitions_held, settings.runner.total_steps)
    return frame_room(held, settings.runner.num_envs, settings.agent.n_step, spec)


def _largest_return(settings: Settings, agent: Agent, rewards: RewardTerms) -> float:
    """In the head's units. A categorical head cannot leave its support, and so needs no limit."""
    gamma = settings.agent.gamma
    if gamma == 1 or isinstance(agent.online.head, CategoricalHead):
        return inf
    if settings.agent.network.scale_values:
        return max(HEAD_RANGE, 1 / (1 - gamma))
    return 1 / (1 - gamma) if settings.preprocessing.clip_rewards and not rewards.terms else inf


def build_runner(
    settings: Settings,
    spec: EnvSpec,
    resources: Resources,
    folder: Path,
    cleanup: ExitStack,
    started: float | None = None,
    envs: VectorEnv | None = None,
) -> Runner:
    """`cleanup` closes the workers and collectors, and gives torch its thread count back."""
    runner, metrics = settings.runner, settings.metrics
    reuse_freed_memory()
    cleanup.enter_context(torch_threads(resources.threads))
    cleanup.enter_context(computing_on(resources.device, runner.tf32))
    if envs and envs.workers != resources.workers:
        envs.close()
        envs = None
    envs = envs or cleanup.enter_context(build_envs(settings, spec, resources.workers))

    on_host = not (resources.device_replay or resources.graphs)
    agent = build_agent(settings, spec, resources.device, may_fuse=on_host)
    replay = build_replay(settings, spec, fused=bool(agent.fused) if on_host else runner.fused)
    if agent.fused and resources.threads > 1 and not agent.fused.obstacle():
        cleanup.enter_context(agent.fused.helper.running(resources.threads))
    rewards, callbacks = build_rewards(settings, spec), Callbacks(settings, agent, replay, folder)
    guards, watch = (
        Guards(settings.guards, _largest_return(settings, agent, rewards)),
        Stopwatch(started),
    )
    learner = build_learner(settings, resources, agent, replay, guards, watch)
    # Beside a GPU, the trainer's core is the scarce one.
    envs.packs = bool(envs.workers and settings.buffer.compress and resources.device.type != "cpu")
    evaluator = Evaluator(
        settings.env,
        settings.preprocessing,
        spec,
        runner.eval_epsilon,
        workers=runner.workers,
        fused=agent.fused is not None,
    )

    custom = custom_collectors(metrics)
    dispatcher = CollectorDispatcher(
        folder, [*dict.fromkeys([*metrics.collectors, *custom])], custom
    )
    cleanup.enter_context(closing(dispatcher))
    reporter = Reporter(dispatcher, EpisodeLog(RunFolder(folder).episodes), metrics, watch)
    return Runner(
        settings,
        envs,
        replay,
        agent,
        learner,
        evaluator,
        guards,
        reporter,
        watch,
        rewards,
        callbacks,
    )
