"""From a composed config to `Settings`."""

from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from dqn.config.groups import GROUPS, compose_train, plain
from dqn.config.messages import translate
from dqn.config.spelling import respell
from dqn.errors import ConfigError
from dqn.settings import Settings, flatten
from dqn.settings.validation import parse


def load_settings(overrides: Sequence[str] = (), config_dir: str | None = None) -> Settings:
    """The settings that `python train.py OVERRIDES` would run with."""
    try:
        config = compose_train([respell(override) for override in overrides], config_dir)
        return to_settings(config, config.hydra)
    except (HydraException, OmegaConfBaseException) as error:
        raise translate(error, Settings) from None


def to_settings(config: DictConfig, hydra: Any) -> Settings:
    data = plain(config)
    if "experiment" in data:
        raise ConfigError("An experiment's file needs this first line: # @package _global_")
    choices = {group: option for group in GROUPS if (option := hydra.runtime.choices.get(group))}
    settings = parse(Settings, data | {"choices": choices})
    if settings.resume is None:
        return settings

    # Torch takes seconds to import, and a mistyped key should not wait for it.
    from dqn.runs.resume import resume_settings

    typed = [
        o.key_or_group for o in OverridesParser.create().parse_overrides(list(hydra.overrides.task))
    ]
    overrides = {
        key: value
        for key, value in flatten(data).items()
        if any(key == name or key.startswith(f"{name}.") for name in typed if name not in GROUPS)
    }
    resumed = resume_settings(settings.resume, overrides)
    for group in set(GROUPS) & set(typed):
        if choices.get(group) != resumed.choices.get(group):
            raise ConfigError(
                f"A resume cannot switch {group} from {resumed.choices.get(group)} to "
                f"{choices.get(group)}. Change single keys, or begin a new run with warm_start=."
            )
    return resumed
