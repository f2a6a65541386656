"""Settings from overrides, and parts that are given as objects."""

from collections.abc import Collection, Mapping
from typing import Any

from dqn.config.load import load_settings
from dqn.errors import ConfigError, suggest
from dqn.settings import Settings
from dqn.settings.validation import parse
from dqn.support.plugins import object_path
from dqn.training.checks import canonical

# Each keyword's key. In a dictionary of parts, * stands for a part's name.
AGENT_PARTS = {
    "loss_terms": "agent.loss_terms.*.part",
    "exploration": "agent.exploration.rule",
    "optimizer": "agent.optimizer.name",
    "target_rule": "agent.target.rule",
}
PARTS = AGENT_PARTS | {
    "callbacks": "callbacks.*.part",
    "reward_terms": "agent.rewards.custom.*.function",
    "sampler": "buffer.sampling",
}


def configure(*overrides: str, config_dir: str | None = None) -> Settings:
    """Returns the settings of `dqn train OVERRIDES`. One string may hold several overrides."""
    if not all(isinstance(override, str) for override in overrides):
        raise ConfigError('Overrides are strings, as in configure("env=pong", "seed=1").')
    if len(overrides) == 1 and all("=" in word for word in overrides[0].split()):
        overrides = tuple(overrides[0].split())
    return canonical(load_settings(overrides, config_dir))


def require_settings(settings: object) -> Settings:
    if not isinstance(settings, Settings):
        raise ConfigError('This takes settings. Make them with configure("env=pong", ...).')
    return settings


def with_objects(
    settings: Settings, parts: Mapping[str, Any], allowed: Collection[str] = PARTS
) -> tuple[Settings, dict[str, Any]]:
    """Returns settings that name `parts`, and the objects by the names that they have there."""
    data, objects = require_settings(settings).model_dump(), {}

    def place(key: str, slot: str, part: Any) -> None:
        *path, last = key.split(".")
        node = data
        for name in path:
            node = node.setdefault(name, {})
        if isinstance(part, Mapping):  # the part, with its weight or options beside it
            node.update(part)
            part = part.get(last)
        if part is not None and not isinstance(part, str):
            objects[object_path(slot, part)] = part
            part = object_path(slot, part)
        node[last] = part

    for slot, given in parts.items():
        if slot not in allowed:
            raise ConfigError(
                f"There is no part {slot} here.{suggest(slot, allowed)} "
                f"The parts are: {', '.join(allowed)}."
            )
        if given is not None and "*" in PARTS[slot]:
            for name, part in _by_name(given).items():
                place(PARTS[slot].replace("*", name), f"{slot}_{name}", part)
        elif given is not None:
            place(PARTS[slot], slot, given)
    if all(given is None for given in parts.values()):
        return settings, {}
    return parse(Settings, data).with_given_keys(settings.given_keys), objects


def _by_name(parts: Any) -> Mapping[str, Any]:
    """Parts in a list are named after their classes."""
    if isinstance(parts, Mapping):
        return parts
    named: dict[str, Any] = {}
    for part in parts if isinstance(parts, list | tuple) else [parts]:
        name = (part if isinstance(part, str) else object_path("", part)).rpartition(".")[2]
        named[f"{name}_{len(named) + 1}" if name in named else name] = part
    return named
