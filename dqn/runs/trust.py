"""The user's own collectors and envs, and never running code on the word of a file alone."""

from typing import Any

from dqn.errors import ConfigError, DqnError
from dqn.metrics.collector_dispatcher import CollectorConstructor
from dqn.runs.folder import RunFolder
from dqn.settings import EnvSettings, MetricsSettings, Settings, flatten
from dqn.settings.fields import OBJECT_PREFIX
from dqn.support.plugins import load_plugin, search_working_folder
from dqn.support.terminal import command, printable
from dqn.support.variables import variables_in


def custom_collectors(settings: MetricsSettings) -> dict[str, CollectorConstructor]:
    constructors: dict[str, CollectorConstructor] = {}
    for name, entry in settings.custom.items():
        key, options = f"metrics.custom.{name}", dict(entry)
        target = options.pop("_target_", None)
        if not isinstance(target, str):
            raise ConfigError(f"{key} needs a class: +{key}._target_=your_module.YourCollector")
        constructors[name] = load_plugin(key, target, ("base_dir",), options)
    return constructors


def allow_local_imports(env: EnvSettings) -> None:
    if _env_imports(env):
        search_working_folder()


def require_trust(trust: bool, source: object, *sections: Any) -> None:
    """Refuse stored settings that name code or variables, unless the command vouches for them."""
    require_trust_for_variables(trust, source, *sections)
    if not trust and (named := named_code(*sections)):
        raise DqnError(
            f"{source} names code that is not part of this trainer: "
            f"{printable(', '.join(named))}. Using it would run that code. If you trust it, add "
            "trust=true to the command."
        )


def require_trust_for_variables(trust: bool, source: object, *sections: Any) -> None:
    if not trust and (names := _variables(*sections)):
        raise DqnError(
            f"{source} reads your environment variables: {printable(', '.join(names))}. Using it "
            "would hand their values to its env or parts. If you trust it, add trust=true to the "
            "command."
        )


def needs_trust(*sections: Any) -> bool:
    return bool(named_code(*sections) or _variables(*sections))


def _variables(*sections: Any) -> list[str]:
    return variables_in([section.model_dump() for section in sections])


def named_code(*sections: Any) -> list[str]:
    """The import paths of the user's own parts, in the sections that are about to be built."""
    named = []
    for section in sections:
        if isinstance(section, EnvSettings):
            named += _env_imports(section)
        elif isinstance(section, MetricsSettings):
            named += [str(entry.get("_target_")) for entry in section.custom.values()]
        else:
            named += [path for path in section.plugins if not path.startswith(OBJECT_PREFIX)]
    return named


def resume_command(folder: RunFolder, settings: Settings, *overrides: str) -> str:
    trusted = settings.trust or needs_trust(settings.env, settings.metrics, settings)
    named = (settings.env.id, settings.data_name or "", *settings.plugins)
    if any(path.startswith(OBJECT_PREFIX) for path in named):
        arguments = [f"resume={folder.path}", *overrides, *["trust=true"] * bool(trusted)]
        return f"dqn.api.train({', '.join(map(repr, arguments))}, ...), with the same objects"
    return command("train", "resume", folder.path, *overrides, *["trust=true"] * bool(trusted))


def policy_commands(folder: RunFolder, settings: Settings) -> dict[str, str]:
    """By what each does with the policy."""
    trusted = named_code(settings.env, settings.agent.network)
    if settings.env.is_object:
        trust = ", trust=True" * bool(trusted)
        return {"score": f"dqn.api.load_policy({str(folder.path)!r}{trust}, env=...).evaluate()"}
    return {
        verb: command(name, "checkpoint", folder.path, *["trust=true"] * bool(trusted))
        for verb, name in (("watch", "play"), ("score", "evaluate"))
    }


def _env_imports(env: EnvSettings) -> list[str]:
    """Gymnasium imports the module of an id `module:Name`, and some envs pass ids along."""
    texts = [*[env.id] * (not env.is_object), *map(str, flatten(env.kwargs).values())]
    return [text for text in texts if ":" in text] + [entry.part for entry in env.wrappers]
