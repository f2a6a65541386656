"""The trainer from a notebook or a program. Settings are the command line's own overrides.

Nothing here keeps state between calls, so a cell can be run again.
"""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dqn.agent import Agent
from dqn.agent.learner import normalizer_samples
from dqn.config.load import load_settings
from dqn.envs import VectorEnv, make_game
from dqn.errors import ConfigError
from dqn.evaluation.evaluator import game_seed
from dqn.networks import QNetwork
from dqn.replay import ReplayBuffer
from dqn.runs.episodes import read_episodes
from dqn.runs.folder import RunFolder
from dqn.runs.policy import Policy, find_policy, open_policy
from dqn.settings import Settings
from dqn.support.devices import choose_device
from dqn.support.signals import Interrupted
from dqn.training import session
from dqn.training.audit.stages import Stages, watch_stages
from dqn.training.build import build_agent, build_replay
from dqn.training.checks import canonical, checked_spec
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
        """A column for each of `spec.action_names`."""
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
        """The greedy action for each observation."""
        return np.asarray(self.q_values(observations).argmax(-1))

    def make_envs(self, count: int = 1, seed: int = 0) -> VectorEnv:
        """Its own game and preprocessing, reset."""
        make = partial(make_game, self._stored.env, self._stored.preprocessing)
        envs = VectorEnv(make, self.spec, [game_seed(seed, game) for game in range(count)])
        envs.reset()
        return envs


def configure(*overrides: str, config_dir: str | None = None) -> Settings:
    """What `dqn train OVERRIDES` would run with. One string may hold several."""
    if not all(isinstance(override, str) for override in overrides):
        raise ConfigError('Overrides are strings, as in configure("env=pong", "seed=1").')
    if len(overrides) == 1 and all("=" in word for word in overrides[0].split()):
        overrides = tuple(overrides[0].split())
    return canonical(load_settings(overrides, config_dir))


def frame_stages(settings: Settings) -> Stages | None:
    """One screen at each stage of preprocessing. None for an env that shows vectors."""
    _spec(settings)
    return watch_stages(settings.env, settings.preprocessing, settings.seed)


def make_envs(settings: Settings, workers: int = 0) -> VectorEnv:
    """`runner.num_envs` envs, reset. With `workers`, close them or use them in a `with`."""
    envs = build_envs(settings, _spec(settings), workers)
    envs.reset()
    return envs


def make_replay(settings: Settings) -> ReplayBuffer:
    return build_replay(settings, _spec(settings))


def make_agent(settings: Settings, replay: ReplayBuffer | None = None) -> Agent:
    """An agent with `normalize_input` fits that to `replay`, as training does after its warm-up."""
    spec = _spec(settings)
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


def collect(
    envs: VectorEnv,
    replay: ReplayBuffer,
    steps: int,
    agent: Agent | None = None,
    epsilon: float = 0.05,
    seed: int = 0,
) -> list[Episode]:
    """Play `steps` into `replay`, at random or with `agent`. Returns the games that ended.

    The replay begins anew from where the envs stand, so they may have moved since the last call.
    Reward terms are training's alone, and are not added.
    """
    if (len(replay.unfinished), replay.frames.spec) != (envs.num_envs, envs.spec):
        raise ConfigError(
            "These envs and this replay are for different settings. Make both from the same."
        )
    replay.start(envs.stacks)
    rng, games = np.random.default_rng([seed, replay.windows.end]), []
    for _ in range(math.ceil(steps / envs.num_envs)):
        if agent:
            actions = agent.act(envs.observations, epsilon)
        else:
            actions = rng.integers(envs.spec.num_actions, size=envs.num_envs)
        step = envs.step(actions)
        replay.add(actions, step)
        games += step.episodes
    return games


def train(*overrides: str | Settings) -> Run:
    """`dqn train`, from overrides or from settings. Interrupting it saves the run."""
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
    """From a run, its folder or a policy file. `trust` lets it import the user's code."""
    path = find_policy(str(source.folder if isinstance(source, Run) else source), "source")
    stored = open_policy(path, trust)
    return LoadedPolicy(stored, stored.build().to(choose_device(device)))


def _spec(settings: Settings) -> EnvSpec:
    if not isinstance(settings, Settings):
        raise ConfigError('This takes settings. Make them with configure("env=pong", ...).')
    return checked_spec(settings)
