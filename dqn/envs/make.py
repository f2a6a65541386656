"""Makes a game from its settings."""

from contextlib import closing
from functools import wraps
from typing import Protocol, TypeVar

from dqn.envs.atari import make_atari
from dqn.envs.game import Game
from dqn.envs.gym import GymGame
from dqn.envs.wrapped_atari import WrappedAtariGame
from dqn.settings import EnvSettings, Preprocessing
from dqn.types import EnvSpec

Found = TypeVar("Found", covariant=True)


class Probe(Protocol[Found]):
    def __call__(self, env: EnvSettings, preprocessing: Preprocessing) -> Found: ...


def make_game(env: EnvSettings, preprocessing: Preprocessing, seed: int) -> Game:
    if env.is_bare_atari:
        return make_atari(env, preprocessing, seed)
    return (WrappedAtariGame if env.is_atari else GymGame)(env, preprocessing, seed)


def once_for_each_atari_game(probe: Probe[Found]) -> Probe[Found]:
    """Remembers a probe's answers, as a ROM is slow to load and a sweep asks for each job.

    Any other env is probed every time, because the user's code may have changed.
    """
    answers: dict[tuple[str, str], Found] = {}

    @wraps(probe)
    def remembering(env: EnvSettings, preprocessing: Preprocessing) -> Found:
        if not env.is_bare_atari:
            return probe(env, preprocessing)
        if (key := (repr(env), repr(preprocessing))) not in answers:
            answers[key] = probe(env, preprocessing)
        return answers[key]

    return remembering


@once_for_each_atari_game
def describe_env(env: EnvSettings, preprocessing: Preprocessing) -> EnvSpec:
    with closing(make_game(env, preprocessing, seed=0)) as game:
        return game.spec
