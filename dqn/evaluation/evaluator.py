"""Playing whole games with a fixed policy."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import numpy as np

from dqn.envs import VectorEnv, make_game
from dqn.errors import EnvError
from dqn.networks import QNetwork
from dqn.schedules import Stream, derive_seed
from dqn.settings import EnvSettings, Preprocessing, Workers
from dqn.support.devices import torch_threads
from dqn.support.hardware import usable_cores
from dqn.types import EnvSpec, Episode, VectorStep

# Fixed, so that the network sees the same batches on any machine and with any worker count.
GAMES_AT_ONCE = 32
MAX_ABANDONED_GAMES = 10


@dataclass(frozen=True)
class Evaluator:
    """Game i follows from the seed and i alone, and every game is played to its end."""

    env: EnvSettings
    preprocessing: Preprocessing
    spec: EnvSpec
    epsilon: float = 0.001
    fire_on_life_start: bool = False
    workers: Workers = "auto"

    @property
    def protocol(self) -> Preprocessing:
        return self.preprocessing.model_copy(update={"fire_on_life_start": self.fire_on_life_start})

    def play(
        self,
        network: QNetwork,
        episodes: int,
        seed: int,
        on_step: Callable[[VectorStep], None] = lambda step: None,
        actions: Mapping[int, list[int]] | None = None,
    ) -> list[Episode]:
        """The games that are keys of `actions` add theirs to it, so that they can be filmed."""
        games: list[Episode] = []
        with torch_threads(1):  # leaves the cores to the emulators
            for first in range(0, episodes, GAMES_AT_ONCE):
                indices = range(first, min(episodes, first + GAMES_AT_ONCE))
                seeds = [game_seed(seed, index) for index in indices]
                logs = {i - first: log for i, log in (actions or {}).items() if i in indices}
                games += self._play_together(network, seeds, on_step, logs)
        return games

    def _play_together(
        self,
        network: QNetwork,
        seeds: list[int],
        on_step: Callable[[VectorStep], None],
        logs: Mapping[int, list[int]],
    ) -> list[Episode]:
        coins = [np.random.default_rng(derive_seed(seed, Stream.EXPLORATION)) for seed in seeds]
        finished: dict[int, Episode] = {}
        abandoned = np.zeros(len(seeds), int)
        greedy = np.zeros(len(seeds), np.int64)
        make = partial(make_game, self.env, self.protocol)
        with VectorEnv(make, self.spec, seeds, self._worker_count(len(seeds))) as envs:
            envs.reset()
            seen = None
            while playing := [game for game in range(len(seeds)) if game not in finished]:
                observations = envs.observations
                # A stuck game shows one screen for thousands of steps, and needs no new answer.
                changed = [g for g in playing if seen is None or (observations[g] != seen[g]).any()]
                if changed:
                    greedy[changed] = network.greedy_actions(observations[changed])
                seen, actions = observations, greedy.copy()
                for game in playing:
                    if coins[game].random() < self.epsilon:
                        actions[game] = coins[game].integers(self.spec.num_actions)
                    if game in logs:
                        logs[game].append(int(actions[game]))
                envs.send(actions, playing)
                step = envs.receive()
                finished |= {episode.env: episode for episode in step.episodes}
                abandoned += step.bad_observation
                if abandoned.max() >= MAX_ABANDONED_GAMES:
                    raise EnvError(
                        f"Evaluation abandoned a game {MAX_ABANDONED_GAMES} times, because "
                        f"{self.env.id} gave non-finite observations. Mend the env."
                    )
                on_step(step)
        return [finished[game] for game in range(len(seeds))]

    def _worker_count(self, games: int) -> int:
        if self.workers != "auto":
            return self.workers
        count = min(games, usable_cores())
        return count if count > 1 and self.env.is_atari else 0


def game_seed(seed: int, game: int) -> int:
    return derive_seed(seed, Stream.EVALUATION, game)


def mean_score(episodes: list[Episode]) -> float:
    return fmean(episode.score for episode in episodes)
