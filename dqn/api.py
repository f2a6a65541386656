"""The trainer from a notebook or a program. It takes the command line's overrides.

A call depends on nothing but its arguments, so a notebook's cell can be run again.
"""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from dqn.agent import Agent
from dqn.agent.agent import normalizer_samples
from dqn.config.load import load_settings
from dqn.envs import VectorEnv, make_game
from dqn.errors import ConfigError
from dqn.evaluation.evaluator import game_seed
from dqn.networks import QNetwork
from dqn.replay import ReplayBuffer
from dqn.replay.rollout import RolloutBuffer
from dqn.runs.episodes import read_episodes
from dqn.runs.folder import RunFolder
from dqn.runs.policy import Policy, find_policy, open_policy
from dqn.settings import Settings
from dqn.support.devices import choose_device
from dqn.support.signals import Interrupted
from dqn.training import session
from dqn.training.audit.stages import Stages, watch_stages
from dqn.training.build import build_agent, build_replay
from dqn.training.checks import Purpose, canonical, check_settings, log_cautions
from dqn.training.envs import build_envs
from dqn.training.warm_start import read_warm_start
from dqn.types import Array, EnvSpec, Episode

__all__ = [
    "LoadedPolicy",
    "Run",
    "collect",
    "configure",
    "frame_stages",
    "load_policy",
    "make_agent",
    "make_envs",
    "make_replay",
    "train",
]


@dataclass(frozen=True)
class Run:
    folder: Path
    summary: dict[str, Any]  # as in summary.json

    def episodes(self) -> Array:
        """`episodes.csv` as a structured array, which `pandas.DataFrame` takes too."""
        return read_episodes(RunFolder(self.folder).episodes)


class LoadedPolicy:
    """A stored policy. It takes one observation, or a batch of them."""

    def __init__(self, stored: Policy, network: QNetwork) -> None:
        self.spec = stored.spec
        self.network = network
        self._stored = stored

    def q_values(self, observations: Array) -> Array:
        """Returns the Q-values, with a column for each of `spec.action_names`."""
        given, spec = np.asarray(observations), self.spec
        single = given.shape == spec.observation_shape
        if (not single and given.shape[1:] != spec.observation_shape) or (
            spec.is_image and given.dtype != np.uint8
        ):
            raise ConfigError(
                f"This policy takes {spec.dtype} {spec.observation_shape}, or a batch of that, "
                f"and got {given.dtype} {given.shape}. Its make_envs() gives such observations."
            )
        values = self.network.q_values(
            np.array(given[None] if single else given, spec.dtype, order="C")
        )
        return values[0] if single else values

    def act(self, observations: Array) -> Array:
        """Returns the greedy action for each observation."""
        return np.asarray(self.q_values(observations).argmax(-1))

    def make_envs(self, count: int = 1, seed: int = 0) -> VectorEnv:
        """Returns envs that are reset, with the preprocessing that the policy was trained on."""
        make = partial(make_game, self._stored.env, self._stored.preprocessing)
        envs = VectorEnv(make, self.spec, [game_seed(seed, index) for index in range(count)])
        envs.reset()
        return envs


def configure(*overrides: str, config_dir: str | None = None) -> Settings:
    """Returns the settings of `dqn train OVERRIDES`. One string may hold several overrides."""
    if not all(isinstance(override, str) for override in overrides):
        raise ConfigError('Overrides are strings, as in configure("env=pong", "seed=1").')
    if len(overrides) == 1 and all("=" in word for word in overrides[0].split()):
        overrides = tuple(overrides[0].split())
    return canonical(load_settings(overrides, config_dir))


def frame_stages(settings: Settings) -> Stages | None:
    """Returns one screen at each stage of preprocessing, or None if the env shows vectors."""
    _spec(settings)
    return watch_stages(settings.env, settings.preprocessing, settings.seed)


def make_envs(settings: Settings, workers: int = 0) -> VectorEnv:
    """Returns `runner.num_envs` envs that are reset. With `workers`, close them after use."""
    envs = build_envs(settings, _spec(settings), workers)
    envs.reset()
    return envs


def make_replay(settings: Settings) -> ReplayBuffer:
    """Returns an empty replay, whose `sample` gives what these settings' agent learns from."""
    spec = _spec(settings)
    replay = build_replay(settings, spec)
    if not settings.learns_from_rollouts:
        return replay
    return RolloutBuffer(
        spec,
        replay.capacity,
        replay.sampler,
        num_envs=settings.runner.num_envs,
        gamma=settings.agent.gamma,
        clip_rewards=settings.preprocessing.clip_rewards,
        life_loss_terminal=settings.life_loss_terminal,
        compress=settings.buffer.compress,
        trace_lambda=settings.buffer.trace_lambda,
    )


def make_agent(settings: Settings, replay: ReplayBuffer | None = None) -> Agent:
    """Returns a new agent. Any input normaliser is fitted to `replay`, as after the warm-up."""
    spec = _spec(settings, Purpose.UPDATE)
    log_cautions(settings, spec, of_a_run=False)
    if settings.resume:
        raise ConfigError(
            "resume= is for train(). For an agent with a run's weights, use warm_start=."
        )
    agent = build_agent(settings, spec, choose_device(settings.device))
    if source := read_warm_start(settings, spec):
        source.apply(agent, settings, spec)
    if replay is not None and replay.size and agent.online.scaler.needs_fit:
        agent.fit_normalizer(normalizer_samples(replay))
    return agent


@dataclass(frozen=True)
class _Bookmark:
    """Where `collect` stopped filling a replay."""

    stacks: Array  # the envs replace this array whenever they move, so its identity marks a place
    frames_stored: int
    seed: int
    rng: np.random.Generator
    steps_ahead: int  # played beyond those asked for, because all envs step together


_bookmarks: WeakKeyDictionary[ReplayBuffer, _Bookmark] = WeakKeyDictionary()


def collect(
    envs: VectorEnv,
    replay: ReplayBuffer,
    steps: int,
    agent: Agent | None = None,
    epsilon: float = 0.05,
    seed: int = 0,
) -> list[Episode]:
    """Plays `steps` into `replay`, at random or with `agent`. Returns the episodes that ended.

    Many small calls fill the replay exactly as one large call does. All envs step together, so a
    call may play a few steps too many, which count towards the next call. If these are other
    envs, or they have moved since the last call, the stored episodes are first cut off as
    truncated. Reward terms are not added, as only training applies them.
    """
    if (len(replay.unfinished), replay.frames.spec) != (envs.num_envs, envs.spec):
        raise ConfigError(
            "These envs and this replay are for different settings. Make both from the same."
        )
    last = _bookmarks.pop(replay, None)
    if last and last.stacks is envs.stacks and last.frames_stored == replay.frames.end:
        steps -= last.steps_ahead
    else:
        last = None
        replay.start(envs.stacks)
    rng = (
        last.rng
        if last and last.seed == seed
        else np.random.default_rng([seed, replay.windows.end])
    )
    vector_steps, episodes = max(0, math.ceil(steps / envs.num_envs)), []
    for _ in range(vector_steps):
        if agent:
            actions = agent.act(envs.observations, epsilon)
        else:
            actions = rng.integers(envs.spec.num_actions, size=envs.num_envs)
        step = envs.step(actions)
        replay.add(actions, step)
        episodes += step.episodes
    steps_ahead = (vector_steps * envs.num_envs - steps) % envs.num_envs
    _bookmarks[replay] = _Bookmark(envs.stacks, replay.frames.end, seed, rng, steps_ahead)
    return episodes


def train(*overrides: str | Settings) -> Run:
    """Runs `dqn train` with overrides or with settings. Interrupting it saves the run."""
    if len(overrides) == 1 and isinstance(overrides[0], Settings):
        settings = overrides[0]
    elif all(isinstance(override, str) for override in overrides):
        settings = configure(*map(str, overrides))
    else:
        raise ConfigError("train() takes overrides or one Settings, and not both.")
    try:
        summary = session.train(settings)
    except Interrupted:
        raise KeyboardInterrupt from None
    return Run(Path(summary.pop("folder", "")), summary)


def load_policy(source: Run | Path | str, device: str = "cpu", trust: bool = False) -> LoadedPolicy:
    """Loads from a run, its folder or a policy file. `trust` lets it import the user's code."""
    path = find_policy(str(source.folder if isinstance(source, Run) else source), "source")
    stored = open_policy(path, trust)
    return LoadedPolicy(stored, stored.build().to(choose_device(device)))


def _spec(settings: Settings, purpose: Purpose = Purpose.PLAY) -> EnvSpec:
    if not isinstance(settings, Settings):
        raise ConfigError('This takes settings. Make them with configure("env=pong", ...).')
    return check_settings(settings, purpose)
