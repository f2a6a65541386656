"""Reads the environment variables that the arguments of a user's env or part refer to.

Settings hold the reference `${oc.env:NAME}` and never the value, so nothing made of them can leak
it. The value is read only where the env or the part is made.
"""

import os
import re
from collections.abc import Mapping
from typing import Any

from dqn.errors import ConfigError, hide_in_errors

REFERENCE = re.compile(r"\$\{\s*oc\.env\s*:\s*([^,}]*)")


def variables_in(data: object) -> list[str]:
    """The names of the variables that plain data refers to, at any depth."""
    if isinstance(data, Mapping):
        data = list(data.values())
    if isinstance(data, list | tuple):
        return sorted({name for entry in data for name in variables_in(entry)})
    return REFERENCE.findall(data) if isinstance(data, str) else []


def with_values(data: Any) -> Any:
    """Plain data, with a value in place of each reference."""
    if not (names := variables_in(data)):
        return data
    if isinstance(data, Mapping):
        return {key: with_values(entry) for key, entry in data.items()}
    if not isinstance(data, str):
        return type(data)(map(with_values, data))
    from omegaconf import OmegaConf  # most env workers never need it
    from omegaconf.errors import OmegaConfBaseException

    for name in os.environ.keys() & set(names):
        hide_in_errors(os.environ[name], f"${{oc.env:{name}}}")
    try:
        return OmegaConf.to_object(OmegaConf.create([data]))[0]  # type: ignore[index]
    except OmegaConfBaseException:
        missing = [name for name in names if name not in os.environ]
        raise ConfigError(
            f"The settings read the environment variable {missing[0]}, which is not set. Its "
            "value is never stored, so set it as it was in training."
            if missing
            else f"The value of {', '.join(names)} does not fit {data}. Set it as in training."
        ) from None
