"""Rewrites what people type into what Hydra's grammar takes."""

import re
import shlex
from collections.abc import Sequence

from dqn.config.groups import GROUPS, quote
from dqn.envs.arguments import TUPLE
from dqn.envs.catalog import find_suite
from dqn.errors import ConfigError
from dqn.settings import Section, Settings
from dqn.settings.games import find_game, squash
from dqn.settings.keys import declared_keys
from dqn.settings.validation import keys_meant
from dqn.support.files import user_path

DATA_KEYS = ("dataset", "demonstrations", "record")
PATH_KEYS = (
    "resume",
    "run_dir",
    "warm_start",
    "checkpoint",
    "output",
    "runs",
    "baselines",
    *DATA_KEYS,
)
TEXT_KEYS = (*PATH_KEYS, "name", "env.id", "game", "baselines_url", "evaluation", "font")
# What parts each list of names. The name of a variant has commas too, but with a space after them.
NAME_LISTS = {"games": ",", "plot": ",", "style": ",", "variants": ",(?! )", "names": ",(?! )"}
PRESETS = r"(cartpole|acrobot)(v1)?|mountaincar(v0)?|lunarlander(v3)?|minatar|minigrid"
# Recorded play brings these, but only after Hydra has composed the config once without them.
IMPLIED_KEYS = r"agent\.loss_terms\.(cql|margin)\."
LARGE_COUNTS = ("_steps", "_step", "_updates", "capacity", "episode_frames")


def refuse_flags(arguments: Sequence[str], schema: type[Section], known: Sequence[str]) -> None:
    """Refuses flags such as `--env breakout --lr=1e-4`, and shows the key=value spelling."""
    words, respelt, meant = list(arguments), [], []
    while words:
        word = words.pop(0)
        flag, equals, value = word.partition("=")
        if not re.fullmatch(r"--[\w.-]+", flag) or any(k.startswith(flag) for k in known):
            respelt.append(word)
            continue
        if not equals:
            has_value = words and "=" not in words[0] and not words[0].startswith("--")
            value = words.pop(0) if has_value else "true"
        groups = (*GROUPS, "launcher", "search") if schema is Settings else ()
        name = flag[2:].replace("-", "_")
        keys = [name] if name in declared_keys(schema) else keys_meant(schema, name, groups)
        if not keys:
            raise ConfigError(f"There is no option {flag}. Write key=value; --help lists the keys.")
        respelt.append(f"{keys[0]}={'null' if value == 'None' else value}")
        meant.append(flag)
    if meant:
        raise ConfigError(f"Settings are written key=value, with no dashes: {shlex.join(respelt)}")


def respell(argument: str, sweeping: bool = False) -> str:
    key, equals, value = argument.partition("=")
    if re.match(rf"\+?{IMPLIED_KEYS}", key):
        key = f"++{key.lstrip('+')}"
        argument = f"{key}{equals}{value}"
    if key in GROUPS and "null" in value.lower().split(","):
        raise ConfigError(f"{argument}: {key} needs one of its options. Name one, or leave it out.")
    if key in NAME_LISTS and value.startswith("["):
        return argument
    if not equals or argument.startswith("-") or value[:1] in ("'", '"') or value == "null":
        return argument
    if "None" in value.split(",") and not (key in PATH_KEYS and user_path(value).exists()):
        raise ConfigError(
            f"{argument}: for no value, write {key}={value.replace('None', 'null')}. For the word "
            f"itself, write \"{key}='None'\"."
        )
    if re.match(r"\+*env\.(kwargs|wrappers)\b", key):
        value = _spell_tuples(value)
        argument = f"{key}={value}"
    if value.startswith("{") and key not in TEXT_KEYS:
        return argument
    if key == "env" and "(" not in value:
        options = [option for name in value.split(",") for option in _env_options(name, sweeping)]
        return f"env={','.join(dict.fromkeys(options))}"
    if key in TEXT_KEYS:
        if not value:
            raise ConfigError(f"{key}= is empty. Give it a value, or leave it out.")
        if key in PATH_KEYS and user_path(value).exists():
            # It is a path as it stands, whatever Hydra would make of its commas and braces.
            return f"{key}={quote(_literal(value))}"
        if key in ("runs", "baselines") and "," in value:
            return (
                f"{key}=[{','.join(quote(part.strip()) for part in value.strip('[]').split(','))}]"
            )
        return f"{key}={','.join(map(quote, value.split(',') if sweeping else [value]))}"
    _refuse_thousands(key, value, sweeping)
    return argument


def _spell_tuples(value: str) -> str:
    """Hydra takes brackets only after a function's name, such as `choice(1,2)`."""
    closers, spelt = list[str](), ""
    for token in re.findall(r"""'[^']*'|"[^"]*"|\\.|\w+\s*\(|,\s*\)|.""", value):
        if token.endswith("(") and token[0] != "\\":
            closers.append("]}" if token == "(" else ")")
            token = f"{{{TUPLE}:[" if token == "(" else token
        elif token.endswith(")") and token[0] != "\\" and closers:
            token = closers.pop()
        spelt += token
    return spelt


def _refuse_thousands(key: str, value: str, sweeping: bool) -> None:
    grouped = re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", value)
    padded = re.fullmatch(r"[\d,_]+", value) and re.search(r",0\d\d\b", value)
    # batch_size=64,128 is a sweep, but steps come in thousands.
    large = key.endswith(LARGE_COUNTS) and key != "buffer.rollout_steps"
    if padded or (grouped and (not sweeping or (large and value.index(",") < 3))):
        example = value.replace(",", "_") if grouped and value.count(",") < 3 else "10_000"
        several = "" if padded else f", and for several, '{key}=choice({value})'"
        raise ConfigError(
            f"{key}={value}: a comma separates the values of a sweep. For one number, write "
            f"{key}={example}{several if sweeping else ''}."
        )


def _env_options(name: str, sweeping: bool) -> tuple[str, ...]:
    if suite := find_suite(name):
        if not sweeping:
            raise ConfigError(f"env={name} is a suite of {len(suite)} games. To sweep, add -m.")
        return suite
    if re.fullmatch(PRESETS, squash(name)):
        return (re.sub(r"v\d$", "", squash(name)),)
    return (find_game(name) or name,)


def quote_names(argument: str) -> str:
    """Lets `variants=n_step=1,n_step=4` and the report's other lists go without quotes."""
    key, _, value = argument.partition("=")
    inner = value[1:-1] if value.startswith("[") and value.endswith("]") else value
    if key not in NAME_LISTS or value == "null" or re.search(r"""(^|,) *['"]""", inner):
        return argument
    inner = inner[1:-1] if inner.startswith("{") and inner.endswith("}") else inner
    names = [name.strip() for name in re.split(NAME_LISTS[key], inner) if name.strip()]
    return f"{key}=[{','.join(quote(_literal(name)) for name in names)}]"


def _literal(text: str) -> str:
    """Keeps OmegaConf from reading `${` as an interpolation."""
    return re.sub(r"(\\*)\$\{", lambda match: 2 * match[1] + "\\${", text)
