"""Plays episode after episode in one env. It keeps scores, checks outputs and can be restored."""

import zlib
from array import array
from typing import Any, NamedTuple

import numpy as np

from dqn.envs.carried_state import save_layers
from dqn.envs.game import Game, GameStep
from dqn.envs.gym import GymGame
from dqn.errors import EnvError
from dqn.types import Array, EnvSpec, Episode, State

LARGEST_REWARD = float(np.finfo(np.float32).max)
MAX_RESET_ATTEMPTS = 10


class PlayerStep(NamedTuple):
    frame: Array
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    life_lost: bool = False
    bad_reward: bool = False
    bad_observation: bool = False
    final_frame: Array | None = None
    episode: Episode | None = None


class Snapshot(NamedTuple):
    episode: Episode  # so far
    state: int | None  # a digest of all that the env holds but its generators, if that can be read
    generators: int


class Player:
    def __init__(self, game: Game, index: int) -> None:
        self.game = game
        self._index = index
        self._floats = _float_spans(game.spec)

    def reset(self) -> PlayerStep:
        for attempt in range(MAX_RESET_ATTEMPTS):
            self._bookmark = self.game.bookmark()
            start = self.game.reset()
            self._actions = array("i")
            self._score = start.reward
            self._digest = zlib.crc32(start.frame.data)
            if self._is_finite(start.frame):
                return PlayerStep(start.frame, bad_observation=attempt > 0)
        raise EnvError(
            f"Env {self._index} gave a non-finite observation at {MAX_RESET_ATTEMPTS} resets in "
            "a row. Mend the env's reset."
        )

    def play_at_random(self, steps: int, seed: int = 0) -> list[PlayerStep]:
        """Resets, and returns that and the steps that follow."""
        played, rng = [self.reset()], np.random.default_rng(seed)
        for _ in range(steps):
            action = self.game.spec.random_actions(played[-1].frame[None], rng)
            played.append(self.step(int(action[0])))
        return played

    def step(self, action: int) -> PlayerStep:
        outcome, bad_reward = self._play(action)
        if not self._is_finite(outcome.frame):
            return PlayerStep(self.reset().frame, bad_reward=bad_reward, bad_observation=True)
        step = PlayerStep(*outcome[:5], bad_reward)
        if not (outcome.terminated or outcome.truncated):
            return step
        truncated = not outcome.terminated
        episode = self._episode(truncated, capped=truncated and outcome.capped)
        start = self.reset()
        return step._replace(
            frame=start.frame,
            bad_observation=start.bad_observation,
            final_frame=outcome.frame,
            episode=episode,
        )

    def snapshot(self) -> Snapshot:
        digests = self.game.digests() if isinstance(self.game, GymGame) else (None, 0)
        return Snapshot(self._episode(), *digests)

    def wrapper_states(self) -> list[Any]:
        """What each of `env.wrappers` would hand over now, from the outside in."""
        game = self.game
        assert isinstance(game, GymGame)
        return save_layers(game.name, game.layers[: game.listed_layers])

    def _episode(self, truncated: bool = False, capped: bool = False) -> Episode:
        length = len(self._actions)
        return Episode(self._index, self._score, length, truncated, self._digest, capped)

    def _play(self, action: int) -> tuple[GameStep, bool]:
        outcome = self.game.step(action)
        score = outcome.reward if outcome.score is None else outcome.score
        # This also catches NaN, and keeps an episode's float64 total far from overflowing.
        bad_reward = not (abs(outcome.reward) <= LARGEST_REWARD and abs(score) <= LARGEST_REWARD)
        if bad_reward:
            outcome, score = outcome._replace(reward=0.0), 0.0
        self._actions.append(action)
        self._score += score
        self._digest = zlib.crc32(outcome.frame.data, self._digest)
        return outcome, bad_reward

    def _is_finite(self, frame: Array) -> bool:
        for span, dtype in self._floats:
            if 0 in np.isfinite(frame[span].view(dtype)).tobytes():
                return False
        return True

    def state_dict(self) -> State:
        return {
            "attributes": self.game.checksums() if isinstance(self.game, GymGame) else {},
            "bookmark": self._bookmark,
            "actions": np.array(self._actions, np.int32),
            "score": self._score,
            "digest": self._digest,
        }

    def changed_attributes(self, state: State) -> list[str]:
        """Names what an env holds now that differs from when `state` was saved."""
        now, saved = self.state_dict()["attributes"], state["attributes"]
        return [name for name, checksum in saved.items() if now.get(name) != checksum]

    def load_state_dict(self, state: State) -> Array | None:
        """Replays the saved episode. If it differs, starts a new one and returns its frame."""
        self.game.restore(state["bookmark"])
        self.reset()
        for action in state["actions"].tolist():
            outcome, _ = self._play(action)
            if outcome.terminated or outcome.truncated:
                return self.reset().frame
        if (self._digest, self._score) != (state["digest"], state["score"]):
            return self.reset().frame
        return None


def _float_spans(spec: EnvSpec) -> list[tuple[slice, str]]:
    """Where a frame holds floats, and of which dtype."""
    spans = [(span, part.dtype) for span, part in zip(spec.spans, spec.parts, strict=True)]
    spans = spans if spec.is_packed else [(slice(None), spec.dtype)]
    return [(span, dtype) for span, dtype in spans if dtype.startswith("float")]
