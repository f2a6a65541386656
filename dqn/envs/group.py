"""A share of the envs, stepped in this process. A worker process serves one of these."""

from collections.abc import Callable
from typing import Any

from dqn.envs.game import Game
from dqn.envs.player import Player
from dqn.errors import DqnError, EnvError

GameFactory = Callable[[int], Game]
"""Makes a game from a seed. It must be picklable to run in a worker."""


class Group:
    """Calls one `Player` method on some of its envs, with an argument tuple for each."""

    def __init__(self, make: GameFactory, seeds: dict[int, int]) -> None:
        self._players = {index: Player(make(seed), index) for index, seed in seeds.items()}
        self._request: tuple[str, dict[int, tuple[Any, ...]]] = ("", {})

    def send(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> None:
        self._request = (method, arguments)

    def receive(self) -> dict[int, Any]:
        method, arguments = self._request
        results = {}
        for index, values in arguments.items():
            try:
                results[index] = getattr(self._players[index], method)(*values)
            except DqnError:
                raise
            except Exception as error:
                raise EnvError(
                    f"Env {index} failed in {method}: {type(error).__name__}: {error}"
                ) from error
        return results

    def close(self) -> None:
        for player in self._players.values():
            player.game.close()
