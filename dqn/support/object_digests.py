"""Tells apart objects of one class or name, such as two partials, two lambdas or two instances."""

import dis
import hashlib
import inspect
import random
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

UNSURE = "?"  # ends the digest of an object that holds something that cannot be compared
GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
LIVE_RUN = ("dqn.training.", "dqn.agent.agent", "dqn.replay.buffer")  # which a callback may keep
PLAIN = (type(None), bool, int, float, complex, str, bytes, range, type(...))
OF_ANY_CLASS = {"__dict__", "__doc__", "__weakref__", "__slotnames__", "__firstlineno__"}
OF_ANY_CLASS |= {"_abc_impl", "__annotations__", "__orig_bases__", "__parameters__"}
OF_ANY_CLASS |= {"__dataclass_fields__", "__dataclass_params__", "__repr__"}

# By id, each object that training changed, with its digest afterwards and before.
_changed: dict[int, tuple[object, str, str]] = {}


class Digests:
    """Hashes an object with all that it holds. What can be imported counts by its name alone.

    An object that is as training left it counts as it was given, so that a list of scores which a
    callback appends to does not turn the next call into another experiment.
    """

    def __init__(self) -> None:
        self.modules: set[str] = set()  # of what was counted by name
        self.texts: set[str] = set()
        self._seen: dict[int, tuple[object, str]] = {}
        self._before: dict[int, tuple[object, str]] = {}

    def of(self, value: Any) -> str:
        if type(value) in PLAIN:
            if isinstance(value, str):
                self.texts.add(value)
            return repr(value)
        if (key := id(value)) not in self._seen:
            self._seen[key] = (value, "itself")
            try:
                parts = [type(value).__name__, *self._parts(value)]
            except Exception:  # such as an open file, a lock or a connection
                parts = [type(value).__name__, UNSURE]
            digest = hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
            digest += UNSURE * any(part.endswith(UNSURE) for part in parts)
            if key in _changed and _changed[key][1] == digest:
                digest = _changed[key][2]
            elif key in self._before and self._before[key][1] != digest:
                _changed[key] = (value, digest, self._before[key][1])
                digest = self._before[key][1]
            self._seen[key] = (value, digest)
        return self._seen[key][1]

    @contextmanager
    def noting_changes(self, *values: object) -> Iterator[None]:
        """Wraps the training that `values` were given to."""
        try:
            yield
        finally:
            after = Digests()
            after._before = self._seen
            after.of(values)

    def _parts(self, value: Any) -> list[str]:
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            return [value.__name__]
        if is_importable(value):
            self.modules.add(value.__module__)
            return [value.__module__, value.__qualname__]
        if isinstance(value, GENERATORS) or type(value).__module__.startswith(LIVE_RUN):
            return [UNSURE]
        if type(value).__module__.startswith("torch") and hasattr(value, "detach"):
            if type(value).__name__ == "Parameter":
                return [str(value.shape), UNSURE]  # first weights are random, or were loaded
            return [self.of(value.detach().cpu().numpy())]
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return [f"{value.dtype} {value.shape}", hashlib.sha256(value.tobytes()).hexdigest()]
        if type(value) in (set, frozenset):
            return sorted(map(self.of, value))
        if type(value) is dict:
            return [self.of(part) for key in sorted(value, key=repr) for part in (key, value[key])]
        return [self.of(part) for part in _held_by(value)]


def is_importable(value: Any) -> bool:
    """Whether this is a class or a function of a module. A script or a notebook is no module."""
    found: Any = None
    if (inspect.isclass(value) or inspect.isroutine(value)) and not inspect.ismethod(value):
        with suppress(AttributeError, KeyError):
            found = sys.modules[value.__module__]
            for name in value.__qualname__.split("."):
                found = getattr(found, name)
    return found is value and value.__module__ != "__main__"


def _held_by(value: Any) -> list[Any]:
    if type(value) in (list, tuple):
        return list(value)
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, FunctionType):
        used = {name: value.__globals__.get(name) for name in _global_names(value.__code__)}
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, cells, used]
    if inspect.isclass(value):
        members = {name: one for name, one in vars(value).items() if name not in OF_ANY_CLASS}
        return [value.__name__, value.__bases__, members]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, staticmethod | classmethod | cached_property):
        return [value.func if isinstance(value, cached_property) else value.__func__]
    if isinstance(value, Mapping):
        return [type(value), list(value.items())]
    reduced = value.__reduce_ex__(4)  # what pickle would store
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _global_names(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _global_names(inner)
