"""From settings to the parts of a runner."""

from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from math import inf
from pathlib import Path
from typing import NamedTuple

import torch

from dqn.agent import Agent
from dqn.agent.guards import Guards
from dqn.agent.rewards import RewardTerms, build_terms
from dqn.agent.term_set import weight_at
from dqn.backends.choose import (
    PLAIN_REPLAY,
    ReplayKind,
    choose_backend,
    choose_replay,
    choose_source,
)
from dqn.backends.cuda.mirror import Mirror
from dqn.backends.numba.backend import NumbaBackend
from dqn.backends.standalone import StandaloneAgent
from dqn.data.loading import fill, survey
from dqn.envs import VectorEnv
from dqn.evaluation.evaluator import Evaluator
from dqn.metrics import CollectorDispatcher
from dqn.networks import Recall, build_network
from dqn.networks.heads import CategoricalHead
from dqn.replay import ReplayBuffer, UniformSampler
from dqn.replay.buffer import frame_room
from dqn.replay.custom_sampler import CustomSampler
from dqn.replay.rollout import RolloutBuffer
from dqn.runs.episodes import EpisodeLog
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
from dqn.training.evaluation import Evaluation
from dqn.training.learner import Learner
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


def build_sampler(
    settings: Settings, capacity: int, kind: ReplayKind = PLAIN_REPLAY
) -> UniformSampler:
    buffer, seed = settings.buffer, derive_seed(settings.seed, Stream.REPLAY)
    if is_plugin(buffer.sampling):
        return CustomSampler(buffer.sampling, buffer.sampling_options, seed, capacity)
    if buffer.sampling == "prioritized":
        return kind.prioritized(seed, capacity, buffer.priority_exponent)
    return UniformSampler(seed)


def build_rewards(settings: Settings, spec: EnvSpec) -> RewardTerms:
    seed = derive_seed(settings.seed, Stream.REWARD_TERMS)
    with seeded(CPU, seed):
        terms = build_terms(settings.agent, spec)
    return RewardTerms(terms, settings.runner.num_envs, settings.life_loss_terminal, seed)


def build_replay(
    settings: Settings,
    spec: EnvSpec,
    kind: ReplayKind = PLAIN_REPLAY,
    apart: int | None = None,
) -> ReplayBuffer:
    """With `apart`, it is one beside the run's own, for so many recorded steps."""
    buffer, agent, protocol = settings.buffer, settings.agent, settings.preprocessing
    make, capacity, unroll = kind.buffer, apart or settings.transitions_held, agent.unroll
    seed = derive_seed(settings.seed, Stream.REPLAY, 1)
    if settings.dataset:  # it has no states of this agent's, so each sequence begins from 0
        unroll = unroll.model_copy(update={"stored_state": False})
    state_size = build_network(spec, agent.network).state_size if agent.network.memory else 0
    if settings.learns_from_rollouts:
        make = partial(RolloutBuffer, trace_lambda=buffer.trace_lambda)
    return make(
        spec,
        capacity,
        UniformSampler(seed) if apart else build_sampler(settings, capacity, kind),
        num_envs=settings.runner.num_envs,
        n_step=agent.n_step,
        gamma=agent.gamma,
        clip_rewards=protocol.clip_rewards,
        life_loss_terminal=settings.life_loss_terminal,
        compress=buffer.compress,
        shaping_weight=weight_at(agent.rewards.shaping, 0),
        memory=(state_size, unroll) if state_size else None,
    )


class Replays(NamedTuple):
    own: ReplayBuffer  # in an offline run, it holds the data
    held_out: ReplayBuffer | None = None
    demonstrations: ReplayBuffer | None = None


def build_replays(settings: Settings, spec: EnvSpec, kind: ReplayKind = PLAIN_REPLAY) -> Replays:
    """With any data set read into them."""
    own = build_replay(settings, spec, kind)
    if settings.dataset:
        steps = survey(settings).held_out_steps
        held_out = build_replay(settings, spec, kind, steps) if steps else None
        fill(settings, own, held_out)
        return Replays(own, held_out)
    if settings.demonstrations:
        fill(settings, shown := build_replay(settings, spec, kind, survey(settings).steps))
        return Replays(own, demonstrations=shown)
    return Replays(own)


def build_agent(
    settings: Settings, spec: EnvSpec, device: torch.device, standalone: bool = False
) -> Agent:
    """A `standalone` agent has a backend of its own, for use without a learner."""
    network = build_network(
        spec, settings.agent.network, derive_seed(settings.seed, Stream.WEIGHTS)
    )
    seed = derive_seed(settings.seed, Stream.EXPLORATION)
    bootstraps = not settings.learns_from_rollouts
    if standalone:
        return StandaloneAgent(network, settings, seed, device, bootstraps=bootstraps)
    return Agent(network, settings.agent, seed, device, bootstraps=bootstraps)


def review_updates(settings: Settings, device: torch.device) -> int:
    """A save also reviews, so with a delay the priorities would depend on when the run saves."""
    at_once = device.type == "cpu" or settings.guards.strict or settings.runner.deterministic
    return 1 if at_once else GPU_REVIEW_UPDATES


def frames_held(settings: Settings, spec: EnvSpec) -> int:
    held = settings.transitions_stored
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
    cleanup.enter_context(computing_on(resources.device, runner.tf32, runner.deterministic))
    if envs and envs.workers != resources.workers:
        envs.close()
        envs = None
    plays = not settings.dataset
    envs = envs or cleanup.enter_context(build_envs(settings, spec, resources.workers, plays))

    device, watch = resources.device, Stopwatch(started)
    agent, rewards = build_agent(settings, spec, device), build_rewards(settings, spec)
    backend = choose_backend(settings, agent, resources.threads, resources.graphs)
    cleanup.callback(backend.close)
    kind = choose_replay(settings, spec, device if resources.device_replay else None)
    replay, held_out, demonstrations = build_replays(settings, spec, kind)
    mirror = Mirror(replay, device, frames_held(settings, spec)) if kind.is_on_device else None
    source = choose_source(settings, agent, replay, backend, mirror, watch, demonstrations)
    cleanup.callback(source.close)
    callbacks = Callbacks(settings, agent, replay, folder, backend.expect_changes)
    guards = Guards(settings.guards, _largest_return(settings, agent, rewards))
    delay = review_updates(settings, device)
    learner = Learner(agent, source, backend, guards, watch, callbacks.around_update, delay)
    evaluator = Evaluator(
        settings.env,
        settings.preprocessing,
        spec,
        runner.eval_epsilon,
        workers=runner.workers,
        fused=isinstance(backend, NumbaBackend),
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
        Evaluation(settings, evaluator, agent.policy, envs, guards, reporter, watch, callbacks),
        guards,
        reporter,
        watch,
        rewards,
        callbacks,
        Recall(agent.actor, envs.num_envs),
        held_out,
    )
