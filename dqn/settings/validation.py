"""From plain data to settings, with errors that name the key."""

from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from dqn.errors import ConfigError, suggest
from dqn.settings import Section, flatten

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


def unknown_key(schema: type[Section], key: str, also: tuple[str, ...] = ()) -> str:
    """Say that `key` is no setting, and name the one that was probably meant."""
    keys = [*flatten(schema().model_dump()), *also]
    last = key.rpartition(".")[2]
    elsewhere = [known for known in keys if known.endswith(f".{last}")]
    by_last_part = {known.rpartition(".")[2]: known for known in keys}
    if elsewhere:
        hint = f" Did you mean {' or '.join(elsewhere)}?"
    else:
        hint = suggest(key, keys) or suggest(last, by_last_part)
        for short, full in by_last_part.items():
            hint = hint.replace(f" {short}?", f" {full}?")
    return f"There is no setting {key}.{hint} --help lists them all."


def _describe(schema: type[Section], problem: ErrorDetails) -> tuple[str, str]:
    # Pydantic adds the names of a union's alternatives to the path.
    parts = [str(p) for p in problem["loc"] if "[" not in str(p) and p != "constrained-int"]
    key = ".".join(parts) or "config"
    if problem["type"] == "extra_forbidden":
        return key, unknown_key(schema, key)
    if problem["type"] == "missing":
        return key, f"{key} is missing. Add +{key}=..."
    reason = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    reason = reason.replace("tuple", "list, such as [a,b]")
    return key, f"{key}={problem['input']}: {reason}{'' if reason.endswith(('.', '?')) else '.'}"
