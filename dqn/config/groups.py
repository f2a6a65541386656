"""Tells Hydra about the schema and the games, and composes configs."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, cast

from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.plugins.config_source import ConfigSource
from omegaconf import DictConfig, OmegaConf

from dqn.envs.catalog import find_game, single_player_games
from dqn.settings import EvaluateSettings, ExportSettings, ReportSettings, Settings, StatusSettings
from dqn.support.hardware import usable_cores

GROUPS = ("env", "preprocessing", "buffer", "agent", "experiment")
PACKAGE_LINE = re.compile(r"^\ufeff?[ \t]*(#[ \t]*@package\b.*)", re.MULTILINE)
_PACKAGE = Path(__file__).parents[1]
# A wheel has the configs inside the package; a checkout has them beside it.
CONF_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


@cache
def register() -> None:
    # Plain nodes, typed afterwards by the schema: Hydra's own int fields refuse `1e6`.
    store = ConfigStore.instance()
    store.store("train_schema", Settings().model_dump(mode="json", exclude={"choices"}))
    for schema in (EvaluateSettings, StatusSettings, ReportSettings, ExportSettings):
        name = schema.__name__.removesuffix("Settings").lower()
        store.store(f"{name}_schema", schema().model_dump(mode="json"))
    for game in single_player_games():
        store.store(game, {"id": game}, group="env")
    OmegaConf.register_new_resolver(
        "dqn.is_atari", lambda name: bool(find_game(str(name))), replace=True
    )
    OmegaConf.register_new_resolver("dqn.cores", usable_cores, replace=True)
    # Hydra would miss `# @package _global_` after a comment, a `---` or a byte-order mark.
    read_header = ConfigSource._get_header_dict
    ConfigSource._get_header_dict = staticmethod(  # type: ignore[method-assign]
        lambda config_text: read_header("\n".join(PACKAGE_LINE.findall(config_text)))
    )


@contextmanager
def own_hydra() -> Iterator[None]:
    """Hydra on this package's configs. One that the caller's program has set up is put back."""
    register()
    theirs, GlobalHydra.instance().hydra = GlobalHydra.instance().hydra, None
    try:
        with initialize_config_dir(str(CONF_DIR), version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = theirs


def compose_train(
    overrides: Sequence[str], config_dir: str | None = None, config_name: str = "train"
) -> DictConfig:
    """The training config with its `hydra` node. `config_dir` holds the user's own options."""
    search = (
        [f"hydra.searchpath=[{quote(f'file://{Path(config_dir).absolute()}')}]"]
        if config_dir
        else []
    )
    with own_hydra():
        return compose(config_name, [*overrides, *search], return_hydra_config=True)


def plain(config: DictConfig) -> dict[str, Any]:
    own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    return cast(dict[str, Any], OmegaConf.to_container(own, resolve=True, throw_on_missing=True))


def quote(text: str) -> str:
    """As one string in Hydra's override grammar."""
    return QuotedString(text, Quote.single).with_quotes()
