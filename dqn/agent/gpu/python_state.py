"""Lists the Python values that some parts hold. A graph runs no Python, so it freezes them all."""

import logging
import random
import zlib
from collections import deque
from collections.abc import Iterator, Mapping
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from pydantic import BaseModel
from torch import Tensor

PythonState = dict[str, object]
_OPAQUE = (ModuleType, logging.Logger, BaseModel)
_LIBRARIES = {"builtins", "collections", "dqn", "enum", "functools", "numpy", "torch"}


def python_state(parts: Mapping[str, object]) -> PythonState:
    """By a name such as `loss term x.calls`. A tensor counts by its address, not by its values."""
    state: PythonState = {}
    seen: set[int] = set()
    waiting = list(parts.items())
    while waiting:
        name, value = waiting.pop()
        if isinstance(value, bool | int | float | str | bytes | np.generic | None):
            state[name] = repr(value)
        elif isinstance(value, Tensor):
            state[name] = (value.data_ptr(), value.requires_grad)
        elif isinstance(value, np.ndarray):
            state[name] = zlib.crc32(value.tobytes())
        elif isinstance(value, np.random.Generator):
            state[name] = repr(value.bit_generator.state)
        elif isinstance(value, random.Random):
            state[name] = value.getstate()
        elif id(value) not in seen:
            seen.add(id(value))
            state[name] = id(value) if isinstance(value, FunctionType) else type(value)
            waiting += [(f"{name}.{inner}", held) for inner, held in _contents(value)]
    return state


def global_generators() -> PythonState:
    _, keys, *position = np.random.get_state()
    return {
        "NumPy's global generator": (np.asarray(keys).tobytes(), position),
        "Python's global generator": random.getstate(),
    }


def first_change(before: PythonState, after: PythonState) -> str | None:
    changed = (name for name in before | after if before.get(name) != after.get(name))
    return min(changed, key=len, default=None)


def _contents(value: Any) -> Iterator[tuple[object, object]]:
    if isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, list | tuple | set | deque):
        yield from enumerate(value)
    elif isinstance(value, partial):
        yield from (("function", value.func), *enumerate(value.args), *value.keywords.items())
    elif isinstance(value, MethodType):
        yield from (("self", value.__self__), ("function", value.__func__))
    elif isinstance(value, FunctionType):
        if _is_users(value):
            code, cells = value.__code__, value.__closure__ or ()
            yield from zip(code.co_freevars, (cell.cell_contents for cell in cells), strict=True)
            yield from ((n, value.__globals__[n]) for n in code.co_names if n in value.__globals__)
    elif isinstance(value, type):
        for base in filter(_is_users, value.__mro__):
            yield from vars(base).items()
    elif not isinstance(value, _OPAQUE):
        # A module has a dozen empty tables of hooks.
        attributes = getattr(value, "__dict__", {}).items()
        yield from (item for item in attributes if not isinstance(item[1], dict) or item[1])
        if _is_users(type(value)):
            yield type(value).__name__, type(value)


def _is_users(code: type | FunctionType) -> bool:
    return (code.__module__ or "").partition(".")[0] not in _LIBRARIES
