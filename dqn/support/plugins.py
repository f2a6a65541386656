"""Finds and makes the user's own parts, which are named by import path or given as objects."""

import copy
import inspect
import os
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from dqn.errors import ConfigError, DqnError, explain
from dqn.settings.fields import OBJECT_PREFIX
from dqn.support.variables import with_values

_objects: ContextVar[Mapping[str, Any] | None] = ContextVar("objects", default=None)
_copying = ContextVar("copying", default=False)


def object_path(slot: str, part: object) -> str:
    """What stands in the settings for an object, in place of an import path."""
    named = part.func if isinstance(part, partial) else part
    name = getattr(named, "__name__", type(named).__name__)
    return OBJECT_PREFIX + ".".join(re.sub(r"\W", "", word) for word in (slot, name))


@contextmanager
def given_objects(objects: Mapping[str, Any]) -> Iterator[None]:
    """While entered, each `object_path` in `objects` resolves to its object."""
    token = _objects.set(objects)
    try:
        yield
    finally:
        _objects.reset(token)


@contextmanager
def on_copies() -> Iterator[None]:
    """For a trial or a measurement, which must leave the user's objects as they are."""
    token = _copying.set(True)
    try:
        yield
    finally:
        _copying.reset(token)


def resolve(path: str) -> Any:
    """The class, function or object at `path`."""
    if not path.startswith(OBJECT_PREFIX):
        search_working_folder()
        return pkgutil.resolve_name(path)
    if path not in (objects := _objects.get() or {}):
        raise ConfigError(
            f"This run was given {path.removeprefix(OBJECT_PREFIX)} as an object, so only Python "
            "can build it. Pass the same parts to dqn.api again."
        )
    return objects[path]


def make_part(key: str, path: str, options: Mapping[str, Any], **offered: Any) -> Any:
    """An instance of the part at `path`. An object that is one already is taken as it is.

    A class or factory gets `options`, and whichever of `offered` it names as parameters.
    """
    with _loading(key, path, "It must be importable from here"):
        part = resolve(path)
    with blaming(key, path):
        if not (inspect.isclass(part) or inspect.isroutine(part) or isinstance(part, partial)):
            if options:
                raise ConfigError(f"{key}={path} is an object already, so it takes no options.")
            # A module's object would carry its state from one run of a sweep into the next.
            shared = _copying.get() or not path.startswith(OBJECT_PREFIX)
            return copy.deepcopy(part) if shared else part
        wanted = inspect.signature(part).parameters
        taken = {name: value for name, value in offered.items() if name in wanted}
        return part(**taken | with_values(dict(options)))


def load_plugin(
    key: str, path: str, arguments: tuple[str, ...], options: Mapping[str, Any]
) -> Callable[..., Any]:
    """The callable at `path`, with `options` bound. It must also take `arguments`."""
    with _loading(key, path, _must_take(*arguments, *options)):
        plugin = resolve(path)
        inspect.signature(plugin).bind(*arguments, **options)
    return partial(plugin, **with_values(options))


def load_callable(
    key: str, path: str, arguments: tuple[str, ...], options: Mapping[str, Any], **offered: Any
) -> Callable[..., Any]:
    """A function as `load_plugin` gives it, or a callable instance, which may keep state."""
    with _loading(key, path, _must_take(*arguments, *options)):
        found = resolve(path)
        is_class = inspect.isclass(found.func if isinstance(found, partial) else found)
    if not (is_class or hasattr(found, "state_dict")):
        return load_plugin(key, path, arguments, options)
    part: Callable[..., Any] = make_part(key, path, options, **offered)
    with _loading(key, path, _must_take(*arguments)):
        inspect.signature(getattr(part, "forward", part)).bind(*arguments)
    return part


def _must_take(*arguments: str) -> str:
    return f"It must be importable from here, and take ({', '.join(arguments)})"


@contextmanager
def _loading(key: str, path: str, advice: str) -> Iterator[None]:
    try:
        yield
    except DqnError:
        raise
    except (Exception, SystemExit) as error:  # importing runs the user's module
        raise ConfigError(f"{key}: cannot use {path}: {explain(error)}. {advice}.") from error


@contextmanager
def blaming(key: str, path: str) -> Iterator[None]:
    """Turns a failure in the user's code into a message that names the part."""
    try:
        yield
    except DqnError:
        raise
    except (Exception, SystemExit) as error:
        raise ConfigError(
            f"{key}={path} failed: {explain(error)}. HYDRA_FULL_ERROR=1 shows the traceback."
        ) from error


def search_working_folder() -> None:
    """The installed command, unlike `python script.py`, does not look there by itself."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
