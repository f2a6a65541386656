"""Steps a group of envs in this process. Each worker process serves one group."""

from collections.abc import Callable
from typing import Any

from dqn.envs.game import Game
from dqn.envs.player import Player
from dqn.errors import DqnError, EnvError, explain
from dqn.support.watchdog import waiting_for

GameFactory = Callable[[int], Game]
"""Makes a game from a seed. It must be picklable to run in a worker."""


class Group:
    """Calls one `Player` method on some of its envs, with an argument tuple for each."""

    def __init__(self, make: GameFactory, seeds: dict[int, int]) -> None:
        with waiting_for("The env"):
            self._players = {index: Player(make(seed), index) for index, seed in seeds.items()}
        self._request: tuple[str, dict[int, tuple[Any, ...]]] = ("", {})

    def send(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> None:
        self._request = (method, arguments)

    def receive(self) -> dict[int, Any]:
        method, arguments = self._request
        with waiting_for("The env"):
            return {index: self._call(index, method, given) for index, given in arguments.items()}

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
