"""Checksums of the user's code that a run learns with, so that a resume can tell of a change."""

import ast
import hashlib
import importlib.util
import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

import gymnasium

from dqn.errors import is_users_file
from dqn.settings import Settings
from dqn.support.plugins import resolve

LIBRARIES = ("dqn", "gymnasium", "torch")  # their versions are recorded instead


def code_fingerprints(settings: Settings) -> dict[str, str]:
    """By module: those of the env and the agent's parts, and the user's that these import.

    Call it once the parts are built, as it imports nothing.
    """
    sources: dict[str, str] = {}
    for path, module in _parts(settings):
        if module == "__main__":  # the rest of a script or notebook is not the part's code
            with suppress(OSError, TypeError):
                sources[path] = inspect.getsource(_definition(path))
        elif module in sys.modules and module.partition(".")[0] not in LIBRARIES:
            _gather(sys.modules[module], sources)
    return {name: hashlib.sha256(text.encode()).hexdigest()[:16] for name, text in sources.items()}


def _parts(settings: Settings) -> Iterator[tuple[str, str]]:
    """Each part's import path, with the module that names it and the one that defines it."""
    paths = settings.plugins + [entry.part for entry in settings.env.wrappers]
    imported, _, env_id = settings.env.id.rpartition(":")
    if settings.env.is_object:
        paths.append(settings.env.id)
    elif imported:
        yield settings.env.id, imported
    if not settings.env.is_atari and (spec := gymnasium.registry.get(env_id)):
        entry = spec.entry_point
        name = getattr(entry, "__qualname__", "")
        paths.append(entry if isinstance(entry, str) else f"{entry.__module__}:{name}")
    for path in paths:
        yield path, path.rpartition(":" if ":" in path else ".")[0]
        with suppress(AttributeError, ImportError, ValueError):
            yield path, _definition(path).__module__


def _definition(path: str) -> Any:
    """The class or function behind a part."""
    part = resolve(path)
    part = part.func if isinstance(part, partial) else part
    return part if inspect.isclass(part) or inspect.isroutine(part) else type(part)


def _gather(module: ModuleType, sources: dict[str, str]) -> None:
    if module.__name__ in sources or not (path := getattr(module, "__file__", None)):
        return
    if not path.endswith(".py"):
        return
    with open(path, "rb") as file:
        source = sources[module.__name__] = importlib.util.decode_source(file.read())
    for name in _imported(source, module.__package__):
        other = sys.modules.get(name)
        same_package = name.partition(".")[0] == module.__name__.partition(".")[0]
        if other and (same_package or is_users_file(getattr(other, "__file__", None) or "<>")):
            _gather(other, sources)


def _imported(source: str, package: str | None) -> Iterator[str]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
