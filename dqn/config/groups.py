"""Tells Hydra about the schema and the games, and composes configs."""

import copy
import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

from hydra import compose, initialize_config_dir
from hydra._internal.config_repository import CachingConfigRepository, ConfigRepository
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf
from omegaconf.basecontainer import BaseContainer
from pydantic import PositiveInt, TypeAdapter, ValidationError

from dqn.errors import ConfigError
from dqn.settings import EnvSettings, Section, Settings
from dqn.settings.commands import COMMAND_SCHEMAS
from dqn.settings.games import single_player_games
from dqn.settings.reference import help_text
from dqn.support.hardware import usable_cores

GROUPS = ("env", "preprocessing", "buffer", "agent", "experiment")
PACKAGE_LINE = re.compile(r"^\ufeff?[ \t]*(#[ \t]*@package\b.*)", re.MULTILINE)
_PACKAGE = Path(__file__).parents[1]
# A wheel has the configs inside the package; a checkout has them beside it.
CONF_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


SCHEMAS: dict[str, type[Section]] = {"train": Settings, **COMMAND_SCHEMAS}
_HYDRAS_READ_HEADER = ConfigSource._get_header_dict
_HYDRAS_LOAD_FILE = ConfigRepository.load_config


def register() -> None:
    """Sets Hydra up for this package for the life of the process. Only the commands call this."""
    _register(ExitStack())


@contextmanager
def isolated_hydra() -> Iterator[None]:
    """Initialises Hydra on this package's configs, and restores the caller's Hydra afterwards."""
    Plugins.instance()  # the first call stores the launchers' configs, which must stay
    with ExitStack() as restore:
        registries: list[dict[Any, Any]] = [Singleton._instances, BaseContainer._resolvers]
        for shared in registries:
            restore.callback(shared.update, dict(shared))
            restore.callback(shared.clear)
        for kind in (GlobalHydra, JobRuntime, VersionBase):
            Singleton._instances.pop(kind, None)
        _register(restore)
        with initialize_config_dir(str(CONF_DIR), version_base="1.3"):
            yield


def _register(restore: ExitStack) -> None:
    def replace(owner: object, name: str, value: object) -> None:
        restore.callback(setattr, owner, name, vars(owner)[name])
        setattr(owner, name, value)

    store = ConfigStore.instance()
    games = store.repo.get("env", {}) | _stored_nodes()["env"]
    replace(store, "repo", store.repo | _stored_nodes() | {"env": games})
    # Each composition would copy the whole store, though it gets a copy of any node that it loads.
    replace(CachingConfigRepository, "__init__", _share_store)
    replace(ConfigSource, "_get_header_dict", staticmethod(_read_header))
    replace(ConfigRepository, "load_config", _load_file)
    for name, resolver in RESOLVERS.items():
        OmegaConf.register_new_resolver(f"dqn.{name}", resolver, replace=True)


@cache
def _stored_nodes() -> dict[str, Any]:
    store = copy.copy(ConfigStore.instance())
    store.repo = {}
    # The nodes are untyped, because Hydra's int fields refuse `1e6`. The schema types them later.
    for name, schema in SCHEMAS.items():
        store.store(f"{name}_schema", schema().model_dump(mode="json", exclude={"choices"}))
    for game in single_player_games():
        store.store(game, {"id": game}, group="env")
    return store.repo


def _read_header(config_text: str) -> dict[str, str | None]:
    """Hydra would miss `# @package _global_` after a comment, a `---` or a byte-order mark."""
    return _HYDRAS_READ_HEADER("\n".join(PACKAGE_LINE.findall(config_text)))


def _share_store(caching: CachingConfigRepository, repository: ConfigRepository) -> None:
    store = ConfigStore.instance()
    caching.delegate, caching.cache = copy.deepcopy(repository, {id(store): store}), {}


def _load_file(repository: ConfigRepository, config_path: str) -> ConfigResult | None:
    try:
        return _HYDRAS_LOAD_FILE(repository, config_path)
    except UnicodeDecodeError:
        source = next(s for s in repository.get_sources() if s.is_config(config_path))
        path = Path(source.path, f"{config_path.removesuffix('.yaml')}.yaml")
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _is_atari(env_id: object) -> bool:
    return EnvSettings(id=str(env_id)).is_atari


def _if(condition: object, then: object, otherwise: object) -> object:
    """Reads the condition as the schema will, which also reports one that is no flag."""
    with suppress(ValidationError):
        condition = TypeAdapter(bool).validate_python(condition)
    return then if condition else otherwise


def _product(constant: int, factor: object) -> int:
    """A factor that is no count is left for the schema to report under its own key."""
    try:
        return constant * TypeAdapter(PositiveInt).validate_python(factor)
    except ValidationError:
        return constant


def _keys(command: str, _root_: DictConfig) -> str:
    return help_text(SCHEMAS[command], plain(_root_))


def _options(group: str) -> str:
    names = ", ".join(sorted(path.stem for path in CONF_DIR.glob(f"{group}/*.yaml")))
    return textwrap.fill(names, 80, initial_indent=" " * 18, subsequent_indent=" " * 18).lstrip()


RESOLVERS: dict[str, Callable[..., Any]] = {
    "is_atari": _is_atari,
    "product": _product,
    "if": _if,
    "cores": usable_cores,
    "keys": _keys,
    "options": _options,
}


def compose_train(
    overrides: Sequence[str], config_dir: str | None = None, config_name: str = "train"
) -> DictConfig:
    """Composes the training config with its `hydra` node. `config_dir` adds the user's files."""
    search = (
        [f"hydra.searchpath=[{quote(f'file://{Path(config_dir).absolute()}')}]"]
        if config_dir
        else []
    )
    with isolated_hydra():
        return compose(config_name, [*overrides, *search], return_hydra_config=True)


def plain(config: DictConfig) -> dict[str, Any]:
    without_hydra = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    return cast(
        dict[str, Any], OmegaConf.to_container(without_hydra, resolve=True, throw_on_missing=True)
    )


def quote(text: str) -> str:
    """Quotes `text` as one string in Hydra's override grammar."""
    return QuotedString(text, Quote.single).with_quotes()
