"""Refusing settings that are impossible together, or on this game, before anything is written."""

from contextlib import closing
from functools import partial

from dqn.envs import describe_env, make_game
from dqn.envs.catalog import find_game
from dqn.envs.group import Group
from dqn.metrics import AVAILABLE_COLLECTORS
from dqn.metrics.collector_dispatcher import check_names
from dqn.runs.trust import allow_local_imports, custom_collectors
from dqn.settings import Settings
from dqn.support.extras import require_extra
from dqn.support.files import user_path
from dqn.training.conflicts import refuse_conflicts, refuse_conflicts_with_env
from dqn.training.trial import try_plugins
from dqn.types import EnvSpec


def canonical(settings: Settings) -> Settings:
    """One spelling for the game and the warm start, so that equal runs compare equal."""
    env = settings.env.model_copy(update={"id": find_game(settings.env.id) or settings.env.id})
    source = settings.warm_start
    if source and not settings.resume:  # a stored path is a label, and may lead elsewhere by now
        source = str(user_path(source).resolve())
    return settings.model_copy(update={"env": env, "warm_start": source or None})


def check_settings(settings: Settings) -> EnvSpec:
    """Raise `ConfigError` with every conflict, or return what the env looks like."""
    refuse_conflicts(settings)
    protocol = settings.preprocessing
    known = [*AVAILABLE_COLLECTORS, *custom_collectors(settings.metrics)]
    check_names(settings.metrics.collectors, known, "metrics.collectors")
    check_names(settings.metrics.frequent_allowlist, known, "metrics.frequent_allowlist")
    for name in sorted({"wandb", "mlflow"} & set(settings.metrics.collectors)):
        require_extra(name, f"The {name} collector")
    allow_local_imports(settings.env)
    if not find_game(settings.env.id):  # many envs find a missing package only when they reset
        with closing(Group(partial(make_game, settings.env, protocol), {0: 0})) as trial:
            trial.send("reset", {0: ()})
            trial.receive()
    spec = checked_spec(settings)
    try_plugins(settings, spec)
    return spec


def checked_spec(settings: Settings) -> EnvSpec:
    """What the env looks like, unless the other settings do not fit it."""
    allow_local_imports(settings.env)
    spec = describe_env(settings.env, settings.preprocessing)
    refuse_conflicts_with_env(settings, spec)
    return spec
