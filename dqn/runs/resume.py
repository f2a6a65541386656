"""Which settings a stored run goes on with, and whether it has anything left to do."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from dqn.errors import ConfigError, DamagedFileError, DqnError
from dqn.runs.checkpoint import CheckpointStore
from dqn.runs.folder import COMMAND_KEYS, RunFolder, only_run_inside
from dqn.runs.trust import require_trust
from dqn.settings import Section, Settings, differences
from dqn.settings.identity import STRUCTURAL, Changes, describe, learning_changes
from dqn.settings.validation import parse
from dqn.support.files import user_path


def resume_settings(
    run: str | Path, overrides: Mapping[str, Any] | None = None, key: str = "resume"
) -> Settings:
    """A stored run's settings, with `overrides` ({dotted.key: value}) on top. `key` named it."""
    folder = RunFolder(user_path(run))
    if not (folder.config.exists() or folder.has_run):
        folder = RunFolder(only_run_inside(folder.path, folder.config.name, key))
    stored = stored_settings(folder)
    data = stored.model_dump()
    for dotted, value in (overrides or {}).items():
        *path, last = dotted.split(".")
        node = data
        for part in path:
            node = node.setdefault(part, {})
        node[last] = value
    settings = parse(Settings, data | {"resume": str(folder.path)})
    require_trust(settings.trust, folder.path, stored.env, stored.metrics, stored.agent)
    elsewhere = settings.run_dir and Path(settings.run_dir).resolve() != folder.path.resolve()
    if elsewhere or settings.name != stored.name:
        raise ConfigError(
            "resume= goes on in the run's own folder, so name= and run_dir= cannot change. "
            "To branch off, copy the folder and resume the copy."
        )
    return settings


def stored_settings(folder: RunFolder) -> Settings:
    """`config.yaml`, with the newest readable checkpoint's value for any key that it lacks."""
    store, data = CheckpointStore(folder.checkpoints), {}
    for number in store.numbers():
        with suppress(DamagedFileError):
            data = store.read(number).state["settings"]
            break
    if folder.config.exists():
        data = _overlay(Settings(), data, folder.read_config())
    elif not data:
        raise DqnError(
            f"{folder.path} has files named like a run's, but neither config.yaml nor a readable "
            "checkpoint. Choose another folder."
        )
    try:
        return parse(Settings, {k: v for k, v in data.items() if k not in COMMAND_KEYS})
    except ConfigError as error:
        raise ConfigError(f"In {folder.config}: {error}") from None


def check_same_run(folder: RunFolder, stored: Settings, settings: Settings) -> None:
    """Only `resume=` may change what an existing run learns."""
    if settings.resume is None and (changes := learning_changes(stored, settings)):
        raise ConfigError(
            f"{folder.path} holds a run with other settings. This command would change "
            f"{describe(changes)}. Choose another name or run_dir, or go on with resume=."
        )


def allowed_changes(before: Settings, after: Settings) -> Changes:
    changes = {
        key: values
        for key, values in differences(before, after).items()
        if key not in COMMAND_KEYS and key != "name" and not key.startswith("choices")
    }
    if refused := {key: values for key, values in changes.items() if key.startswith(STRUCTURAL)}:
        raise ConfigError(
            f"A resume cannot change {describe(refused)}: the stored weights, replay or envs "
            "depend on that. Leave it out, or begin a new run with warm_start=."
        )
    return changes


def is_past_budget(summary: Mapping[str, Any], stored: Settings, settings: Settings) -> bool:
    """Whether this repeats the first command of a run that has since been taken further."""
    budget = settings.runner.total_steps
    extended = stored.runner.total_steps > budget and (summary.get("saved_step") or 0) >= budget
    return extended and settings.resume is None and summary.get("status") != "finished"


def is_finished(summary: Mapping[str, Any], stored: Settings, settings: Settings) -> bool:
    """A run that `max_minutes` ended goes on with `resume=`, or with a new budget."""
    if summary.get("status") != "finished":
        return False
    if summary.get("steps", 0) >= settings.runner.total_steps:
        if changes := learning_changes(stored, settings):
            raise ConfigError(
                f"The run is finished, so changing {describe(changes)} would do nothing. "
                f"Also raise runner.total_steps above {summary['steps']}."
            )
        return True
    budgets = {(s.runner.total_steps, s.runner.max_minutes) for s in (stored, settings)}
    return settings.resume is None and len(budgets) == 1


def _overlay(schema: Section, base: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
    merged = base | top
    for key, section in schema:
        if isinstance(section, Section) and isinstance(top.get(key), dict):
            merged[key] = _overlay(section, base.get(key, {}), top[key])
    return merged
