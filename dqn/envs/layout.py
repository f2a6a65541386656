"""Recognises what kind each part of an observation space is, and how it will be stored."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from dqn.errors import ConfigError, suggest
from dqn.settings import EnvSettings
from dqn.types import Part

Path = tuple[str | int, ...]
SMALLEST_IMAGE = 32  # with both sides shorter than this, it is a grid
FEW_VALUES = 32  # whole numbers with no more values than this are symbols, at any size
MOST_SYMBOLS = 2**16
ARRAYS = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
# Torch computes in float32, and has few operations for wide unsigned numbers.
STORED_AS = {"float64": "float32", "uint16": "int32", "uint32": "int64", "uint64": "int64"}


def leaves(space: spaces.Space[Any], path: Path = ()) -> Iterator[tuple[Path, spaces.Space[Any]]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        inner = space.spaces
        for key, child in inner.items() if isinstance(inner, Mapping) else enumerate(inner):
            yield from leaves(child, (*path, key))
    else:
        yield path, space


def bounds(space: spaces.Space[Any]) -> tuple[Any, Any]:
    """The least and the greatest value of each entry."""
    if isinstance(space, spaces.Discrete):
        return space.start, int(space.start) + int(space.n) - 1
    if isinstance(space, spaces.MultiDiscrete):
        return space.start, space.start + space.nvec - 1
    return (space.low, space.high) if isinstance(space, spaces.Box) else (0, 1)


def recognize(
    found: Mapping[Path, spaces.Space[Any]], env: EnvSettings, prestacked: bool
) -> tuple[list[Part], list[str]]:
    """Returns the parts, with each screen at its full size, and notes on those left out.

    `prestacked` says that the first axis of each array is time.
    """
    names = {path: ".".join(map(str, path)) for path in found}
    if unknown := [name for name in env.parts if name not in names.values()]:
        known = [name for name in names.values() if name]
        raise ConfigError(
            f"env.parts.{unknown[0]}: {env.id} has no such part.{suggest(unknown[0], known)} "
            + (f"Its parts are: {', '.join(known)}." if known else "Use env.observation.")
        )
    parts, notes = [], []
    for path, space in found.items():
        key, kind = f"env.parts.{names[path]}", str(env.parts.get(names[path], "auto"))
        if kind == "auto" and env.observation != "ram" and (len(space.shape or ()) > 1 or not path):
            key, kind = "env.observation", env.observation
        if kind == "skip":
            continue
        if isinstance(space, ARRAYS):
            parts.append(_part(path, space, kind, key, env.channels, prestacked))
        elif kind == "auto":
            notes.append(
                f"The agent does not see the part {names[path]} of {env.id}, as a "
                f"{type(space).__name__} is no array. +{key}=skip accepts that."
            )
        else:
            raise ConfigError(f"{key}={kind} does not fit {space}, which is no array.")
    if not parts:
        shown = ", ".join(map(str, found.values()))
        raise ConfigError(
            f"env.id={env.id} has the observations {shown}, which leave the agent no image, grid "
            "or vector of fixed size. Add a wrapper that makes one, with env.wrappers."
        )
    return parts, notes


def _part(
    path: Path, space: spaces.Space[Any], kind: str, key: str, channels: str, prestacked: bool
) -> Part:
    shape, dtype = tuple(space.shape or ()), np.dtype(space.dtype)
    least, most = bounds(space)
    low, high = np.min(least).item(), np.max(most).item()
    values = int(high) - int(low) + 1 if dtype.kind in "biu" else math.inf
    stored = STORED_AS.get(dtype.name, dtype.name)
    prestacked = prestacked or len(shape) == 4
    planar = _planar(shape, channels, prestacked)
    if kind == "auto":
        kind = _guess(space, planar, values, prestacked)

    def refuse(because: str) -> ConfigError:
        return ConfigError(f"{key}={kind} does not fit {space}, {because}.")

    if kind in ("vector", "ram"):
        is_bytes = (dtype.name, low, high) == ("uint8", 0, 255)
        as_numbers = "float32" if dtype.kind == "f" and dtype.itemsize > 2 else stored
        return Part(path, "vector", (math.prod(shape),), as_numbers, 255.0 if is_bytes else 1.0)
    if kind == "symbols" and values > MOST_SYMBOLS and not isinstance(space, spaces.Discrete):
        raise refuse(f"as symbols are up to {MOST_SYMBOLS:,} whole numbers")
    symbols: dict[str, Any] = {"low": int(low), "count": values} if kind == "symbols" else {}
    if symbols and planar is None:
        return Part(path, "discrete", (math.prod(shape),), stored, **symbols)
    if planar is None:
        raise refuse("which has no rows and columns")
    planes, last = planar
    if kind == "screen" and (dtype != np.uint8 or planes[0] not in (1, 3) or prestacked):
        raise refuse("as a screen is one uint8 image of 1 or 3 channels. Use image")
    largest = max(abs(float(low)), abs(float(high)))
    divisor = largest if 0 < largest <= MOST_SYMBOLS and not symbols else 1.0
    if kind == "screen" or (kind == "image" and dtype == np.uint8 and high > FEW_VALUES):
        divisor = 255.0
    named: Any = kind
    return Part(
        path, named, planes, stored, divisor, channels_last=last, prestacked=prestacked, **symbols
    )


def _planar(
    shape: tuple[int, ...], channels: str, prestacked: bool
) -> tuple[tuple[int, ...], bool] | None:
    """(channels, height, width) and whether the env has its channels last, or None for a row."""
    steps, shape = (shape[0], shape[1:]) if prestacked and shape else (1, shape)
    if len(shape) == 2:
        return (steps, *shape), False
    if len(shape) != 3:
        return None
    first, middle, third = shape
    # Height and width are the two sides that are equal, or else the channels are the shorter end.
    last = first == middle or (middle != third and third <= first)
    if channels != "auto":
        last = channels == "last"
    return ((steps * third, first, middle) if last else (steps * first, middle, third)), last


def _guess(
    space: spaces.Space[Any],
    planar: tuple[tuple[int, ...], bool] | None,
    values: float,
    prestacked: bool,
) -> str:
    is_choice = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    if planar is None or min(planar[0][1:]) == 1:
        return "symbols" if is_choice else "vector"
    channels, *sides = planar[0]
    if is_choice or 2 < values <= FEW_VALUES:
        return "symbols"
    if max(sides) >= SMALLEST_IMAGE:
        is_screen = space.dtype == np.uint8 and values > 2 and channels in (1, 3) and not prestacked
        return "screen" if is_screen else "image"
    if values > MOST_SYMBOLS and len(space.shape or ()) == 2 + prestacked:
        return "vector"  # a small table of numbers, such as a row for each nearby car
    return "symbols" if 2 < values <= MOST_SYMBOLS else "grid"
