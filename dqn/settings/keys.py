"""What is declared at each key's field: its meaning, its unit, its role and when it matters."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import Enum
from functools import cache, reduce
from typing import Any, NamedTuple, get_args

from dqn.settings.fields import Section


class Role(Enum):
    FIXED = "fixed"  # part of a run's identity, and the stored state is built on it
    LEARNING = "learning"  # part of a run's identity, but a resume may change it
    FREE = "free"  # changes nothing that is learned
    COMMAND = "command"  # describes one command, so it is neither stored nor read from a run
    LABEL = "label"  # only names the run

    def __call__(
        self, description: str, unit: str = "", *needs: "Condition", elsewhere: str = ""
    ) -> "Key":
        """Declare a key with this role, as in `Annotated[int, LEARNING("...", "steps")]`."""
        return Key(self, description, unit, needs, tuple(elsewhere.split()))


FIXED, LEARNING, FREE, COMMAND, LABEL = Role


class Situation(NamedTuple):
    """What a condition may look at."""

    settings: Any  # all of them
    section: Any  # the one that holds the key
    is_image: bool  # whether the env's observations are images
    spec: Any = None  # the env's `EnvSpec`, where it is known


@dataclass(frozen=True)
class Condition:
    """A key has an effect only while this holds. As an annotation, it covers a whole section."""

    holds: Callable[[Situation], object]
    otherwise: str  # completes "KEY has no effect, because ..."


@dataclass(frozen=True)
class Key:
    role: Role
    description: str
    unit: str = ""
    needs: tuple[Condition, ...] = ()
    elsewhere: tuple[str, ...] = ()  # what other trainers call it
    entry: type[Section] | None = None  # of a dictionary whose entries have keys of their own


@cache
def declared_keys(schema: type[Section]) -> dict[str, Key]:
    """By dotted name. A key whose value is a dictionary stands for all of its entries."""
    keys: dict[str, Key] = {}
    for name, field in schema.model_fields.items():
        if isinstance(field.default, Section):
            shared = tuple(note for note in field.metadata if isinstance(note, Condition))
            for inner, key in declared_keys(type(field.default)).items():
                keys[f"{name}.{inner}"] = replace(key, needs=shared + key.needs)
        elif found := [note for note in field.metadata if isinstance(note, Key)]:
            kinds = [kind for kind in get_args(field.annotation) if type(kind) is type(Section)]
            keys[name] = replace(found[-1], entry=kinds[0] if kinds else None)
        else:
            raise TypeError(
                f"{schema.__name__}.{name} needs a role and a description, as in "
                'Annotated[int, LEARNING("What it means.", "steps")]. See dqn/settings/keys.py.'
            )
    return keys


def roles_of(schema: type[Section], name: str) -> set[Role]:
    """The role of a key or of an entry in a dictionary, or the roles of a section's keys."""
    keys = declared_keys(schema)
    if name in keys:
        return {keys[name].role}
    for known, key in keys.items():
        inner = name.removeprefix(f"{known}.").partition(".")[2]
        if key.entry and name.startswith(f"{known}.") and inner:
            return roles_of(key.entry, inner) or {key.role}
    return {
        key.role
        for known, key in keys.items()
        if name.startswith(f"{known}.") or known.startswith(f"{name}.")
    }


def idle_keys(settings: Section, is_image: bool = True, spec: Any = None) -> dict[str, str]:
    """The keys that can have no effect under the other settings, each with the reason."""

    def reasons(section: Section, prefix: str) -> Iterator[tuple[str, str]]:
        for name, key in declared_keys(type(section)).items():
            *path, last = name.split(".")
            holder = reduce(getattr, path, section)
            now = Situation(settings, holder, is_image, spec)
            if unmet := [need for need in key.needs if not need.holds(now)]:
                yield prefix + name, unmet[0].otherwise
            for label, entry in getattr(holder, last).items() if key.entry else ():
                yield from reasons(entry, f"{prefix}{name}.{label}.")

    return dict(reasons(settings, ""))
