"""Refusing settings that are impossible together, or on this game, before anything is written."""

from contextlib import closing
from functools import partial

from dqn.envs import describe_env, make_game
from dqn.envs.catalog import find_game
from dqn.envs.group import Group
from dqn.errors import ConfigError
from dqn.files import user_path
from dqn.metrics import AVAILABLE_COLLECTORS
from dqn.metrics.collector_dispatcher import check_names
from dqn.plugins import allow_local_imports, custom_collectors
from dqn.settings import Settings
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
    batch, runner, protocol = settings.agent.batch_size, settings.runner, settings.preprocessing
    conflicts = {
        "env.id is empty. Name the env, as in: env=gym env.id=Acrobot-v1": not settings.env.id,
        f"agent.batch_size={batch} is larger than runner.warmup_steps={runner.warmup_steps}. "
        "Lower the first or raise the second.": batch > runner.warmup_steps,
        f"agent.batch_size={batch} is larger than buffer.capacity={settings.buffer.capacity}. "
        "Lower the first or raise the second.": batch > settings.buffer.capacity,
        f"preprocessing.noop_min_frames={protocol.noop_min_frames} is above "
        f"preprocessing.noop_max_frames={protocol.noop_max_frames}. Lower the first or raise "
        "the second.": protocol.noop_min_frames > protocol.noop_max_frames,
        f"preprocessing.max_episode_frames={protocol.max_episode_frames} leaves no game after "
        f"preprocessing.noop_max_frames={protocol.noop_max_frames}. Raise the first or lower "
        "the second.": protocol.max_episode_frames <= protocol.noop_max_frames,
        "env.kwargs is for Gymnasium envs. Set an Atari game's protocol under preprocessing.": bool(
            settings.env.kwargs and find_game(settings.env.id)
        ),
    }
    if problems := [message for message, applies in conflicts.items() if applies]:
        raise ConfigError("\n".join(problems))

    known = [*AVAILABLE_COLLECTORS, *custom_collectors(settings.metrics)]
    check_names(settings.metrics.collectors, known, "metrics.collectors")
    check_names(settings.metrics.frequent_allowlist, known, "metrics.frequent_allowlist")
    allow_local_imports(settings.env)
    if not find_game(settings.env.id):  # many envs find a missing package only when they reset
        with closing(Group(partial(make_game, settings.env, protocol), {0: 0})) as trial:
            trial.send("reset", {0: ()})
            trial.receive()
    return describe_env(settings.env, protocol)
