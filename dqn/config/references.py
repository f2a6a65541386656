"""Resolves a config, but keeps `${oc.env:NAME}` in the arguments of the user's env and parts."""

from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any

from omegaconf import Container, DictConfig, Node, OmegaConf
from omegaconf.basecontainer import BaseContainer
from omegaconf.errors import OmegaConfBaseException
from omegaconf.resolvers import oc

from dqn.config.groups import plain, quote
from dqn.errors import ConfigError
from dqn.support.variables import variables_in, with_values

ARGUMENTS = {"kwargs", "options"}
ARGUMENTS_BESIDE_THE_PART = {("env", "wrappers"), ("metrics", "custom")}
Place = tuple[Any, ...]


def with_references(config: DictConfig) -> dict[str, Any]:
    """The trainer's own keys, such as `seed` and `run_dir`, are no secrets and get their values."""
    data = plain(config)
    if variables_in(OmegaConf.to_container(config)):
        for *path, last in list(_arguments(data, ())):
            holder: Any = reduce(getitem, path, data)
            holder[last] = _storable(config, (*path, last), holder[last])
    return data


def _arguments(node: Any, place: Place) -> Iterator[Place]:
    """Yields the place of each argument that goes to the user's code."""
    inline = len(place) == 4 and place[:2] in ARGUMENTS_BESIDE_THE_PART
    if ARGUMENTS & set(place[:-1]) or (inline and place[3] not in {"_target_", "part"}):
        yield place
    elif isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield from _arguments(node[key], (*place, key))


def _storable(config: DictConfig, place: Place, value: Any) -> Any:
    """Resolves one argument again, with resolvers that give back the reference itself."""
    resolvers = dict(BaseContainer._resolvers)
    with suppress(OmegaConfBaseException, TypeError, ConfigError):
        try:
            OmegaConf.register_new_resolver("oc.env", _reference, replace=True)
            OmegaConf.register_new_resolver("oc.decode", _decoding, replace=True)
            kept: Any = reduce(getitem, place, config)
            if OmegaConf.is_config(kept):
                kept = OmegaConf.to_container(kept, resolve=True)
        finally:
            BaseContainer._resolvers.update(resolvers)
        if repr(with_values(kept)) == repr(value):
            return kept
    raise ConfigError(
        f"{'.'.join(map(str, place))} cannot be stored without the value of an environment "
        "variable. Give it as ${oc.env:NAME}, alone or within text, or for a number or a list as "
        "${oc.decode:${oc.env:NAME}}."
    )


def _reference(name: str, *default: Any) -> str:
    defaults = ["null" if one is None else quote(str(one)) for one in default]
    return f"${{oc.env:{','.join([name, *defaults])}}}"


def _decoding(text: str | None, _parent_: Container, _node_: Node) -> Any:
    if variables_in(text):
        return f"${{oc.decode:{quote(str(text))}}}"
    return oc.decode(text, _parent_, _node_)
