"""Keeps runs apart that were given different objects, or the same object in turn."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from dqn.errors import ConfigError
from dqn.runs.location import locate
from dqn.settings import Settings
from dqn.settings.fields import OBJECT_PREFIX
from dqn.support.object_digests import UNSURE, Digests, is_importable
from dqn.support.part_state import save_part
from dqn.support.plugins import given_objects

# By id, each instance whose state a run changed, with the digest of the state that it left.
_used: dict[int, tuple[object, str | None]] = {}


@contextmanager
def training_with(settings: Settings, objects: Mapping[str, Any]) -> Iterator[Settings]:
    """Yields the settings with the objects' arguments as a part of the run's identity."""
    digests, found = Digests(), dict(settings.objects)
    for path, part in objects.items():
        found.pop(slot := path.removeprefix(OBJECT_PREFIX).rpartition(".")[0], None)
        if not is_importable(part):
            digest = digests.of(part)
            found[slot] = digest[:8] + UNSURE * digest.endswith(UNSURE)
    settings = settings.model_copy(update={"objects": found})
    states = [(part, _state_of(part)) for part in objects.values()]
    if not ((folder := locate(settings)) and folder.has_run):
        for part, state in states:
            if id(part) in _used and _used[id(part)][1] == state:
                raise ConfigError(
                    f"This {type(part).__name__} holds the state that an earlier run left in it, "
                    "and a new run would begin from that. Make a new one, or pass its class."
                )
    try:
        with given_objects(objects), digests.noting_changes(*objects.values()):
            yield settings
    finally:
        for part, state in states:
            if (left := _state_of(part)) != state:
                _used[id(part)] = (part, left)


def _state_of(part: object) -> str | None:
    with suppress(ConfigError):  # which training reports, with the part's key
        return None if inspect.isclass(part) else Digests().of(save_part("", part))
    return None
