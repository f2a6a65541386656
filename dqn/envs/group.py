"""Steps a group of envs in this process. Each worker process serves one group."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dqn.envs.game import Game
from dqn.envs.player import Player, PlayerStep
from dqn.errors import DqnError, EnvError, explain
from dqn.support.watchdog import waiting_for
from dqn.types import Array, Episode

GameFactory = Callable[[int], Game]
"""Makes a game from a seed. It must be picklable to run in a worker."""


IDLE = -1
"""In place of an action, it keeps an env from stepping."""
OUTCOME = np.dtype(
    [("rewards", "f8")]
    + [(flag, "?") for flag in ("terminated", "truncated", "life_lost")]
    + [(flag, "?") for flag in ("bad_reward", "bad_observation")]
)


class StepRequest(NamedTuple):
    """Asks a whole group for a step, or without `actions` for a reset."""

    actions: list[int] | None


class StepReply(NamedTuple):
    """The answer of the envs that were not idle. Bytes are the quickest to send and to join."""

    outcomes: bytes  # rows of `OUTCOME`
    frames: bytes
    final_frames: dict[int, Array]
    episodes: list[Episode]


Arguments = dict[int, tuple[Any, ...]] | StepRequest


class Group:
    """Calls one `Player` method on some of its envs, with an argument tuple for each.

    Steps and resets go as one `StepRequest`, so that the caller has no work to do for each env.
    """

    def __init__(self, make: GameFactory, seeds: dict[int, int]) -> None:
        with waiting_for("The env"):
            self._players = {index: Player(make(seed), index) for index, seed in seeds.items()}
        self._request: tuple[str, Arguments] = ("", {})

    def send(self, method: str, arguments: Arguments) -> None:
        self._request = (method, arguments)

    def receive(self) -> Any:
        method, arguments = self._request
        with waiting_for("The env"):
            if isinstance(arguments, StepRequest):
                return self._play(method, arguments)
            return {index: self._call(index, method, given) for index, given in arguments.items()}

    def _play(self, method: str, request: StepRequest) -> StepReply:
        calls: dict[int, tuple[int, ...]] = dict.fromkeys(self._players, ())
        if request.actions is not None:
            pairs = zip(self._players, request.actions, strict=True)
            calls = {index: (action,) for index, action in pairs if action != IDLE}
        steps: dict[int, PlayerStep] = {i: self._call(i, method, a) for i, a in calls.items()}
        final_frames = {i: s.final_frame for i, s in steps.items() if s.final_frame is not None}
        rows = [step[1:7] for step in steps.values()]
        frames = [np.ascontiguousarray(step.frame, self._dtype).data for step in steps.values()]
        episodes = [step.episode for step in steps.values() if step.episode]
        outcomes = np.array(rows, OUTCOME).tobytes()
        return StepReply(outcomes, b"".join(frames), final_frames, episodes)

    @property
    def _dtype(self) -> str:
        return next(iter(self._players.values())).game.spec.dtype

    def _call(self, index: int, method: str, arguments: tuple[Any, ...]) -> Any:
        player = self._players[index]
        try:
            return getattr(player, method)(*arguments)
        except DqnError:
            raise
        except (Exception, SystemExit) as error:
            name = getattr(player.game, "name", None)
            raise EnvError(
                f"Env {index} failed in {method}: {explain(error)}."
                + (f" The env is {name}." if name else "")
            ) from error

    def close(self) -> None:
        for player in self._players.values():
            player.game.close()
