"""Plays whole episodes with a fixed policy."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from statistics import fmean

import numpy as np

from dqn.envs import VectorEnv, make_game
from dqn.envs.trial import room_for
from dqn.errors import EnvError
from dqn.networks import QNetwork
from dqn.schedules import Stream, derive_seed
from dqn.settings import EnvSettings, Preprocessing, Workers
from dqn.support.devices import torch_threads
from dqn.support.hardware import usable_cores
from dqn.types import EnvSpec, Episode, VectorStep

# This is fixed, so that the network sees the same batches with any number of cores or workers.
EPISODES_AT_ONCE = 32
MAX_ABANDONED_EPISODES = 10


@dataclass(frozen=True)
class Evaluator:
    """Episode i depends only on the seed and on i, and every episode is played to its end."""

    env: EnvSettings
    preprocessing: Preprocessing
    spec: EnvSpec
    epsilon: float = 0.001
    fire_on_life_start: bool = False
    workers: Workers = "auto"

    @property
    def protocol(self) -> Preprocessing:
        return self.preprocessing.model_copy(update={"fire_on_life_start": self.fire_on_life_start})

    @cached_property
    def _room(self) -> int:
        """Some envs allow only one live instance in a process, which training may be using."""
        return room_for(self.env, self.protocol)

    def play(
        self,
        network: QNetwork,
        episodes: int,
        seed: int,
        on_step: Callable[[VectorStep], None] = lambda step: None,
        actions: Mapping[int, list[int]] | None = None,
    ) -> list[Episode]:
        """Plays the episodes. If `actions` has the key i, episode i logs its actions there."""
        played: list[Episode] = []
        at_once = 1 if episodes and self._room < 2 else EPISODES_AT_ONCE
        with torch_threads(1):  # leaves the cores to the emulators
            for first in range(0, episodes, at_once):
                indices = range(first, min(episodes, first + at_once))
                seeds = [game_seed(seed, index) for index in indices]
                logs = {i - first: log for i, log in (actions or {}).items() if i in indices}
                played += self._play_together(network, seeds, on_step, logs)
        return played

    def _play_together(
        self,
        network: QNetwork,
        seeds: list[int],
        on_step: Callable[[VectorStep], None],
        logs: Mapping[int, list[int]],
    ) -> list[Episode]:
        rngs = [np.random.default_rng(derive_seed(seed, Stream.EXPLORATION)) for seed in seeds]
        finished: dict[int, Episode] = {}
        abandoned = np.zeros(len(seeds), int)
        greedy = np.zeros(len(seeds), np.int64)
        make = partial(make_game, self.env, self.protocol)
        with VectorEnv(make, self.spec, seeds, self._worker_count(len(seeds))) as envs:
            envs.reset()
            seen = None
            while playing := [index for index in range(len(seeds)) if index not in finished]:
                observations = envs.observations
                # A stuck episode repeats one screen for thousands of steps, so reuse its action.
                changed = [i for i in playing if seen is None or (observations[i] != seen[i]).any()]
                if changed:
                    greedy[changed] = network.greedy_actions(observations[changed])
                seen, actions = observations, greedy.copy()
                for index in playing:
                    if rngs[index].random() < self.epsilon:
                        legal = np.flatnonzero(self.spec.legal_actions(observations[index, None]))
                        actions[index] = legal[rngs[index].integers(len(legal))]
                    if index in logs:
                        logs[index].append(int(actions[index]))
                envs.send(actions, playing)
                step = envs.receive()
                finished |= {episode.env: episode for episode in step.episodes}
                abandoned += step.bad_observation
                if abandoned.max() >= MAX_ABANDONED_EPISODES:
                    raise EnvError(
                        f"Evaluation abandoned an episode {MAX_ABANDONED_EPISODES} times, because "
                        f"{self.env.id} gave non-finite observations. Mend the env."
                    )
                on_step(step)
        return [finished[index] for index in range(len(seeds))]

    def _worker_count(self, episodes: int) -> int:
        if not self._room:
            return 1
        if self.workers != "auto":
            return self.workers
        count = min(episodes, usable_cores())
        return count if count > 1 and self.env.is_atari else 0


def game_seed(seed: int, game: int) -> int:
    """Returns the seed of an evaluation's episode number `game`."""
    return derive_seed(seed, Stream.EVALUATION, game)


def mean_score(episodes: list[Episode]) -> float:
    return fmean(episode.score for episode in episodes)
