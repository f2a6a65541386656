"""Finding the user's own code by its import path."""

import inspect
import os
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from dqn.errors import ConfigError, DqnError, explain
from dqn.support.watchdog import waiting_for


def load_plugin(
    key: str, path: str, arguments: tuple[str, ...], options: Mapping[str, Any]
) -> Callable[..., Any]:
    """The callable at `path`, with `options` bound. It must also take `arguments`."""
    search_working_folder()
    try:
        plugin = pkgutil.resolve_name(path)
        inspect.signature(plugin).bind(*arguments, **options)
    except (
        Exception,
        SystemExit,
    ) as error:  # importing runs the user's module
        raise ConfigError(
            f"{key}: cannot use {path}: {explain(error)}. It must be importable from here, and "
            f"take ({', '.join([*arguments, *options])})."
        ) from error
    return partial(plugin, **options)


@contextmanager
def blaming(key: str, path: str) -> Iterator[None]:
    """Turn a failure in the user's code into a message that names it."""
    try:
        with waiting_for(path):
            yield
    except DqnError:
        raise
    except (Exception, SystemExit) as error:
        raise ConfigError(
            f"{key}={path} failed: {explain(error)}. HYDRA_FULL_ERROR=1 shows where."
        ) from error


def search_working_folder() -> None:
    """The installed command, unlike `python script.py`, does not look there by itself."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
