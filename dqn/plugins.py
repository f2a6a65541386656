"""The user's own code: importing it, and never doing so on the word of a file alone."""

import inspect
import os
import pkgutil
import sys
from functools import partial

from dqn.errors import ConfigError, DqnError
from dqn.metrics.collector_dispatcher import CollectorConstructor
from dqn.settings import EnvSettings, MetricsSettings, flatten


def custom_collectors(settings: MetricsSettings) -> dict[str, CollectorConstructor]:
    constructors: dict[str, CollectorConstructor] = {}
    for name, entry in settings.custom.items():
        key, options = f"metrics.custom.{name}", dict(entry)
        target = options.pop("_target_", None)
        if not isinstance(target, str):
            raise ConfigError(f"{key} needs a class: +{key}._target_=your_module.YourCollector")
        _search_working_folder()
        try:
            constructor = pkgutil.resolve_name(target)
            inspect.signature(constructor).bind("base_dir", **options)
        except (ImportError, AttributeError, ValueError, TypeError) as error:
            raise ConfigError(
                f"{key}: cannot use {target}: {error}. It must be importable from here, and take "
                "base_dir and the other keys given."
            ) from error
        constructors[name] = partial(constructor, **options)
    return constructors


def allow_local_imports(env: EnvSettings) -> None:
    if _env_imports(env):
        _search_working_folder()


def require_trust(
    trust: bool, source: object, env: EnvSettings, metrics: MetricsSettings | None = None
) -> None:
    """Refuse stored settings that name code, unless the command line vouches for them."""
    custom = metrics.custom.values() if metrics else ()
    named = _env_imports(env) + [str(entry.get("_target_")) for entry in custom]
    if named and not trust:
        raise DqnError(
            f"{source} names code that is not part of this trainer: {', '.join(named)}. Using it "
            "would run that code. If you trust it, add trust=true to the command."
        )


def _env_imports(env: EnvSettings) -> list[str]:
    """Gymnasium imports the module of an id `module:Name`, and some envs pass ids along."""
    return [str(text) for text in (env.id, *flatten(env.kwargs).values()) if ":" in str(text)]


def _search_working_folder() -> None:
    """The installed command, unlike `python script.py`, does not look there by itself."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
