"""From plain data to settings, with errors that name the key."""

from difflib import get_close_matches
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from dqn.errors import ConfigError
from dqn.settings import Section
from dqn.settings.keys import declared_keys

SectionT = TypeVar("SectionT", bound=Section)


def parse(schema: type[SectionT], data: Any) -> SectionT:
    try:
        return schema.model_validate(data)
    except ValidationError as error:
        problems: dict[str, str] = {}
        for problem in error.errors():
            key, message = _describe(schema, problem)
            problems.setdefault(key, message)  # a union reports once for each alternative
        raise ConfigError("\n".join(problems.values())) from None


def keys_meant(schema: type[Section], key: str, also: tuple[str, ...] = ()) -> list[str]:
    """The keys that a misplaced or mistyped one, or another trainer's, probably stands for."""
    keys, last = declared_keys(schema), key.rpartition(".")[2].replace("-", "_")
    if last == key.replace("-", "_") and last in (*keys, *also):
        return [last]
    if found := [n for n, k in keys.items() if n.endswith(f".{last}") or last in k.elsewhere]:
        return found
    by_last_part = {known.rpartition(".")[2]: known for known in (*keys, *also)}
    return get_close_matches(key, [*keys, *also], n=1) or [
        by_last_part[match] for match in get_close_matches(last, by_last_part, n=1)
    ]


def unknown_key(schema: type[Section], key: str, also: tuple[str, ...] = ()) -> str:
    meant = keys_meant(schema, key, also)
    hint = f" Did you mean {' or '.join(meant)}?" if meant else ""
    return f"There is no setting {key}.{hint} --help lists them all."


def _describe(schema: type[Section], problem: ErrorDetails) -> tuple[str, str]:
    # Pydantic adds the names of a union's alternatives to the path.
    parts = [str(p) for p in problem["loc"] if "[" not in str(p) and p != "constrained-int"]
    key = ".".join(parts) or "config"
    if problem["type"] == "extra_forbidden":
        return key, unknown_key(schema, key)
    if problem["type"] == "missing":
        return key, f"{key} is missing. Add +{key}=..."
    if isinstance(problem["input"], str) and problem["input"].lower() == "none":
        return key, f"{key}={problem['input']}: for no value, write {key}=null."
    reason = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    reason = reason.replace("tuple", "list, such as [a,b]")
    return key, f"{key}={problem['input']}: {reason}{'' if reason.endswith(('.', '?')) else '.'}"
