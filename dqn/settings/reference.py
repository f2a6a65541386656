"""The keys with their meanings, for `--help` and as the docs' page of keys."""

import itertools
import json
import sys
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dqn.settings import Section, Settings, flatten
from dqn.settings.commands import COMMAND_SCHEMAS
from dqn.settings.keys import Key, declared_keys

INTRODUCTION = """\
# Keys

<!-- `make keys` writes this page from the fields in dqn/settings/. -->

Set a key as `key=value`. The defaults are those of `agent=dqn`, and `dqn train agent=fast --help`
shows another agent's values. A key's role says how it relates to a [stored run](resuming.md):

| Role | Part of the run's identity | A resume may change it |
|---|---|---|
| fixed | yes | no |
| learning | yes | yes, and is then no longer exact |
| free | no | yes |
| label | no | no |
| command | no | It is not stored. |
"""


def help_text(schema: type[Section], values: Mapping[str, Any] | None = None) -> str:
    """`values` is a composed config, which takes the place of the schema's defaults."""
    shown = flatten(schema().model_dump(mode="json")) | flatten(dict(values or {}))
    entries = []
    for name, key in _settable(schema).items():
        unit = f"  ({key.unit})" if key.unit else ""
        meaning = textwrap.indent(textwrap.fill(key.description, 74), " " * 6)
        entries.append(f"  {name}={_spelt(shown[name])}{unit}\n{meaning}")
    return "\n".join(entries)


def markdown_page() -> str:
    def heading_of(name: str) -> str:
        if name.startswith("agent.network."):
            return "agent.network"
        return name.partition(".")[0] if "." in name else "dqn train"

    parts = [INTRODUCTION]
    for heading, names in itertools.groupby(_settable(Settings), heading_of):
        parts.append(f"## {heading}\n\n{_table(Settings, list(names))}")
    for command, schema in COMMAND_SCHEMAS.items():
        parts.append(f"## dqn {command}\n\n{_table(schema, list(_settable(schema)))}")
    return "\n".join(parts)


def _settable(schema: type[Section]) -> dict[str, Key]:
    return {name: key for name, key in declared_keys(schema).items() if name != "choices"}


def _table(schema: type[Section], names: list[str]) -> str:
    defaults, keys = flatten(schema().model_dump(mode="json")), declared_keys(schema)
    rows = [["Key", "Default", "Unit", "Role", "Meaning"], ["---"] * 5]
    for name in names:
        key, default = keys[name], _spelt(defaults[name])
        rows.append([f"`{name}`", f"`{default}`", key.unit, key.role.value, key.description])
    if schema is not Settings:
        rows = [row[:3] + row[4:] for row in rows]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _spelt(value: Any) -> str:
    """As it is typed on the command line."""
    if isinstance(value, list):
        return f"[{','.join(map(_spelt, value))}]"
    if type(value) is int and value >= 10_000:
        return f"{value:_}"
    return value if isinstance(value, str) else json.dumps(value)


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(markdown_page(), encoding="utf-8")
