"""The ALE's games and the ways in which people spell them."""

import re
from functools import cache

import gymnasium
from ale_py import roms

from dqn.errors import ConfigError

# Loading one of these ends the process.
MULTI_PLAYER = ("combat", "joust", "maze_craze", "warlords")


@cache
def single_player_games() -> tuple[str, ...]:
    return tuple(sorted(set(roms.get_all_rom_ids()) - set(MULTI_PLAYER)))


@cache
def _roms_by_spelling() -> dict[str, str]:
    return {squash(rom): rom for rom in roms.get_all_rom_ids()}


def find_game(name: str) -> str | None:
    """The ROM id for `Breakout`, `space-invaders`, `ALE/Pong-v5`, `PongNoFrameskip-v4`, ..."""
    registered = gymnasium.registry.get(name)
    if registered and "ale_py" not in str(registered.entry_point):
        return None  # such as Gymnasium's own Blackjack-v1
    bare = re.sub(r"^(ale_py:)?(ale/)?|(noframeskip|deterministic)?(-v[045])?$", "", name.lower())
    rom = _roms_by_spelling().get(squash(bare))
    if rom in MULTI_PLAYER:
        raise ConfigError(f"env={name}: {rom} is multi-player only. Choose a single-player game.")
    return rom


def gymnasium_namesake(name: str) -> str:
    """Returns the id of the Gymnasium env that shares the cartridge's `name`, or else `name`."""
    bare, _, version = name.partition("-v")
    found = (
        [
            spec
            for spec in gymnasium.registry.values()
            if not spec.namespace and squash(spec.name) == squash(bare) and not find_game(spec.id)
        ]
        if find_game(name)
        else []
    )
    if found and version:
        raise ConfigError(
            f"env.id={name}: Gymnasium has {' and '.join(spec.id for spec in found)}. For the "
            f"Atari game, write env={find_game(name)}."
        )
    return max(found, key=lambda spec: spec.version or 0).id if found else name


def squash(name: str) -> str:
    return re.sub(r"[-_*.' ]", "", name.lower())
