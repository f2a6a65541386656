"""Gives an env or a wrapper tuples, which neither the command line nor YAML has."""

import inspect
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from dqn.support.variables import with_values

TUPLE = "_tuple_"  # {_tuple_: [5, 7]} stands for (5, 7)


def with_tuples(
    given: Mapping[str, Any], maker: Any = None, defaults: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """A list also becomes a tuple where `maker` declares one, or has one as its default.

    A reference to an environment variable becomes its value.
    """
    arguments = {name: _marked(value) for name, value in with_values(given).items()}
    parameters: Mapping[str, inspect.Parameter] = {}
    with suppress(TypeError, ValueError):  # it has no signature
        parameters = inspect.signature(maker).parameters
    defaults = {name: one.default for name, one in parameters.items()} | dict(defaults or {})
    for name, value in arguments.items():
        declared = str(parameters[name].annotation).lower() if name in parameters else ""
        if isinstance(value, list) and re.match(r"(<class '|typing\.|optional\[)*tuple", declared):
            value = tuple(value)
        arguments[name] = _like(defaults.get(name), value)
    return arguments


def advice_on_tuples(given: Mapping[str, Any]) -> str:
    """For an env that could not be made."""
    for name, value in given.items():
        if isinstance(value, list):
            items = ",".join(map(str, value))
            return f"\nIf {name} must be a tuple, write '+env.kwargs.{name}=({items})'."
    return ""


def _marked(value: Any) -> Any:
    if isinstance(value, dict):
        inner = {key: _marked(item) for key, item in value.items()}
        return tuple(inner[TUPLE]) if inner.keys() == {TUPLE} else inner
    return [*map(_marked, value)] if isinstance(value, list) else value


def _like(default: Any, value: Any) -> Any:
    """Follows the default's first item inwards, as for a list of points."""
    if not (isinstance(default, tuple | list) and isinstance(value, tuple | list)):
        return value
    items = [_like(default[0] if default else None, item) for item in value]
    return tuple(items) if tuple in (type(default), type(value)) else items
