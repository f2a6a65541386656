"""What an env carries from one episode into the next, which playing an episode again misses.

An env may hand that over through `state_dict`. Otherwise a checkpoint holds a checksum of each of
its attributes, so that a resume can tell whether the restored env is the same.
"""

import copy
import inspect
import io
import random
import sys
import zlib
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from itertools import islice
from typing import Any

import cloudpickle
import gymnasium
import numpy as np
from gymnasium.utils import EzPickle
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

from dqn.errors import is_users_file
from dqn.support.part_state import load_part, save_part
from dqn.types import State

Layers = Sequence[gymnasium.Env[Any, Any]]
"""An env's wrappers from the outside in, and then the env."""
MOST_VALUES = 100_000  # in one attribute
DEEPEST = 12
GENERATOR_DEPTH = 4
BOOKKEEPING = ("env", "spec", "_cached_spec", "_saved_kwargs")
NUMBERS = (bool, int, float, complex, str, bytes, np.generic, Enum)
CONTAINERS = (list, tuple, deque, set, frozenset, Mapping, np.ndarray)
GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


class _Normalizer:
    """Hands over the running statistics of Gymnasium's wrappers, which have no `state_dict`."""

    def __init__(self, layer: object) -> None:
        self._held = vars(layer)

    def state_dict(self) -> State:
        moments = {name: vars(value) for name, value in self._held.items() if name.endswith("_rms")}
        return {"moments": moments, "return": self._held.get("discounted_reward")}

    def load_state_dict(self, state: State) -> None:
        for name, moments in state["moments"].items():
            vars(self._held[name]).update(moments)
        if state["return"] is not None:
            self._held["discounted_reward"] = state["return"]


def _keeper(layer: object) -> object:
    normalizes = isinstance(layer, NormalizeObservation | NormalizeReward)
    return _Normalizer(layer) if normalizes and not hasattr(layer, "state_dict") else layer


def save_layers(name: str, layers: Layers) -> list[Any]:
    """A copy, as the env goes on changing what it handed over."""
    return [copy.deepcopy(save_part(name, _keeper(layer))) for layer in layers]


def load_layers(name: str, layers: Layers, states: Sequence[Any]) -> None:
    for layer, state in zip(layers, states, strict=False):
        load_part(name, _keeper(layer), state)


def checksums(layers: Layers, generators_only: bool = False) -> dict[str, int]:
    """By attribute. A layer with a `state_dict` answers for itself."""
    sums = {}
    for layer in layers:
        if hasattr(_keeper(layer), "state_dict"):
            continue
        for name, value in _attributes(layer):
            if isinstance(value, GENERATORS) or not generators_only:
                sums[f"{type(layer).__name__}.{name}"] = checksum(value)
    return sums


def digests(layers: Layers) -> tuple[int | None, int]:
    """Of all that the layers hold but their generators, and of those, the global ones included.

    The first is None if something cannot be pickled, such as an emulator or a connection.
    """
    draws = [checksum(random.getstate()), checksum(np.random.get_state())]

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: Any) -> str | None:
            if isinstance(value, GENERATORS):
                draws.append(checksum(value))
            elif not any(value is layer for layer in layers):
                if isinstance(value, EzPickle):
                    raise TypeError("It pickles its arguments, and not its state.")
                return None
            return "left out"

    try:
        Pickler(pickled := io.BytesIO()).dump([[*_attributes(layer, object)] for layer in layers])
    except Exception:
        return None, 0
    return zlib.crc32(pickled.getvalue()), checksum(draws)


def generators_in(value: Any, depth: int = 0) -> Iterator[Any]:
    """In an order that is the same for each copy of `value`."""
    if isinstance(value, gymnasium.Env) and not depth:
        value = [item for name, item in vars(value).items() if name not in BOOKKEEPING]
    if isinstance(value, GENERATORS) and not isinstance(value, random.SystemRandom):
        yield value
    elif depth < GENERATOR_DEPTH and not isinstance(value, np.ndarray):
        for child in _children(value):
            yield from generators_in(child, depth + 1)


def copy_generator(source: Any, target: Any) -> None:
    if isinstance(source, np.random.Generator):
        target.bit_generator.state = source.bit_generator.state
    else:
        target.__setstate__(source.__getstate__())


def checksum(value: Any) -> int:
    total = 0
    with suppress(Exception):  # a proxy may raise when it is looked at, which must not cost a save
        for chunk in islice(_chunks(value, set(), 0), MOST_VALUES):
            total = zlib.crc32(chunk, total)
    return total


def _attributes(
    layer: object, kinds: type | tuple[type, ...] = NUMBERS + CONTAINERS + GENERATORS
) -> Iterator[tuple[str, Any]]:
    """The layer's own, and these `kinds` in the user's classes and in the globals they name."""
    for kind in reversed(type(layer).__mro__):
        module = sys.modules.get(kind.__module__)
        if kind.__module__ == "__main__" or is_users_file(getattr(module, "__file__", None) or "<"):
            shared = dict(vars(kind))
            for method in filter(inspect.isfunction, vars(kind).values()):
                scope = method.__globals__
                shared |= {name: scope[name] for name in method.__code__.co_names if name in scope}
            for name, value in shared.items():
                if isinstance(value, kinds) and name[:2] != "__" and name != "_abc_impl":
                    yield name, value
    yield from ((name, value) for name, value in vars(layer).items() if name not in BOOKKEEPING)


def _chunks(value: Any, seen: set[int], depth: int) -> Iterator[bytes]:
    """Walks the data in `value`. Of code, and of what a C library holds, it sees nothing."""
    if value is None or isinstance(value, NUMBERS):
        yield repr(value).encode()
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield value.tobytes()
    elif isinstance(value, np.random.Generator):
        yield repr(value.bit_generator.state).encode()
    elif isinstance(value, np.random.RandomState | random.Random):
        yield repr([np.asarray(item).tobytes() for item in _state_of(value)]).encode()
    elif isinstance(value, set | frozenset):
        yield from sorted(b"".join(_chunks(item, set(seen), depth + 1)) for item in value)
    elif id(value) not in seen and depth < DEEPEST:
        # Only the way down counts, as equal values may be one object here and two there.
        seen.add(id(value))
        for item in _children(value):
            yield from _chunks(item, seen, depth + 1)
        seen.remove(id(value))


def _state_of(generator: np.random.RandomState | random.Random) -> Any:
    if isinstance(generator, random.SystemRandom):
        return ()
    return (
        generator.getstate()[:2] if isinstance(generator, random.Random) else generator.get_state()
    )


def _children(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return [item for pair in value.items() for item in pair]
    if isinstance(value, list | tuple | deque | np.ndarray):
        return list(value.flat if isinstance(value, np.ndarray) else value)
    module = getattr(type(value), "__module__", None)  # SWIG's types, such as Box2D's, have none
    if module == "torch" and hasattr(value, "numpy"):
        return [value.detach().cpu().float().numpy()]
    foreign = (gymnasium.Env, gymnasium.Space, type, type(sys))
    if isinstance(value, foreign) or inspect.isroutine(value) or module == "logging":
        return []
    return list(getattr(value, "__dict__", {}).values())
