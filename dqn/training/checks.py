"""The checks before a run. Training, sweeps, `dqn inspect` and the API all come through here."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from dqn.envs import describe_env
from dqn.envs.trial import try_env
from dqn.errors import ConfigError, DqnError
from dqn.metrics import AVAILABLE_COLLECTORS
from dqn.metrics.collector_dispatcher import check_names
from dqn.runs import resume
from dqn.runs.archive import stored_checksum
from dqn.runs.checkpoint import CheckpointStore
from dqn.runs.fingerprints import changed_code, code_fingerprints
from dqn.runs.folder import RunFolder, read_summary
from dqn.runs.location import OUTPUTS, locate, unfinished_from_other_release
from dqn.runs.policy import find_policy
from dqn.runs.trust import allow_local_imports, custom_collectors, resume_command
from dqn.settings import Settings
from dqn.settings.identity import describe
from dqn.support.extras import require_extra
from dqn.support.files import user_path
from dqn.support.object_digests import UNSURE
from dqn.training import conflicts
from dqn.training.build import Resources, choose_resources
from dqn.training.callbacks.dispatch import build_callbacks
from dqn.training.cautions import cautions
from dqn.training.env_checks import (
    refuse_lost_wrapper_state,
    refuse_too_many_instances,
    refuse_unused_encoder,
)
from dqn.training.estimate import Footprint, estimate_needs
from dqn.training.gpu_plan import refuse_unsupported, with_gpu_path
from dqn.training.trial import try_plugins
from dqn.training.warm_start import WarmStart, read_warm_start
from dqn.types import EnvSpec

logger = logging.getLogger(__name__)


class Purpose(IntEnum):
    """What settings are checked for. Each purpose needs all that those before it do."""

    PLAY = 1  # envs and a replay, which may be too small for a batch
    UPDATE = 2  # an agent
    TRAIN = 3  # a whole run


@dataclass(frozen=True)
class Plan:
    """A run that has passed every check. Nothing has been written for it."""

    settings: Settings
    spec: EnvSpec
    resources: Resources
    estimate: Footprint
    warm_start: WarmStart | None


@dataclass(frozen=True)
class Standing:
    """What a command has left to do in its run folder."""

    steps_left: int
    summary: dict[str, Any]
    warnings: list[str]
    why_done: str = ""


def canonical(settings: Settings) -> Settings:
    """One spelling for the game and the warm start, so that equal runs compare equal."""
    env = settings.env.model_copy(update={"id": settings.env.rom or settings.env.id})
    source = settings.warm_start
    if source and not settings.resume:  # a stored path is a label, and may lead elsewhere by now
        source = str(user_path(source).resolve())
    return settings.model_copy(update={"env": env, "warm_start": source or None})


def check_settings(settings: Settings, purpose: Purpose = Purpose.TRAIN) -> EnvSpec:
    """Raise `ConfigError` with every conflict, or return what the env looks like."""
    if purpose is Purpose.TRAIN:
        conflicts.refuse_conflicts(settings)
        _check_collectors(settings)
    else:
        conflicts.refuse_conflicts_of_parts(settings, with_agent=purpose is Purpose.UPDATE)
    allow_local_imports(settings.env)
    notes = try_env(settings.env, settings.preprocessing)
    spec = describe_env(settings.env, settings.preprocessing)
    conflicts.refuse_conflicts_with_env(settings, spec)
    if purpose >= Purpose.UPDATE:
        refuse_unused_encoder(settings, spec)
        try_plugins(settings, spec)
    if purpose is Purpose.TRAIN:
        build_callbacks(settings, spec)  # checked but not called, as a hook may have side effects
        refuse_too_many_instances(settings)
        refuse_lost_wrapper_state(settings)
        for note in notes:
            logger.warning(note)
    return spec


def log_cautions(settings: Settings, spec: EnvSpec, of_a_run: bool = True) -> None:
    for caution in cautions(settings, spec, of_a_run):
        logger.warning(caution)


def make_plan(settings: Settings, on_this_machine: bool = True) -> Plan:
    """A cluster's nodes may have a GPU, memory and a disk that this machine lacks."""
    folder, spec = locate(settings), check_settings(settings)
    if not on_this_machine:
        settings = settings.model_copy(update={"device": "auto"})
    resources = choose_resources(settings, spec)
    refuse_unsupported(settings, resources.device)
    estimate = estimate_needs(settings, spec, resources)
    resources = with_gpu_path(settings, resources, estimate.gpu)
    estimate = estimate.for_resources(resources)
    if on_this_machine:
        estimate.check(folder.path if folder else OUTPUTS)
    warm_start = None if folder and folder.has_run else read_warm_start(settings, spec)
    return Plan(settings, spec, resources, estimate, warm_start)


def check_folder(folder: RunFolder | None, settings: Settings) -> Standing:
    """Raise `ConfigError` if these settings cannot go on with the run that is there."""
    budget = settings.runner.total_steps
    if not (folder and folder.has_begun):
        if not (earlier := unfinished_from_other_release(settings)):
            return Standing(budget, {}, [])
        warning = (
            "This begins a new run. Another release left one unfinished, with other settings. "
            f"To go on with that run instead:\n  {resume_command(earlier, settings)}"
        )
        return Standing(budget, {}, [warning])
    stored, summary = resume.read_settings(folder), read_summary(folder.summary)
    resume.check_same_run(folder, stored.trained, settings)
    if not settings.resume:
        _refuse_other_experiment(folder, settings, summary)
    changes, warnings = resume.allowed_changes(stored.trained, settings), []
    if resume.is_past_budget(summary, stored.configured, settings):
        why = f"This run was extended, and is already at step {summary['saved_step']}."
        return Standing(0, summary, [], f"{why} To train on:\n  {resume_command(folder, settings)}")
    if stored.edits and not settings.resume:
        warnings.append(
            f"{folder.config} changes {describe(stored.edits)}. Only resume= reads that file, so "
            "this command's settings hold."
        )
    if not resume.is_finished(summary, stored.trained, settings):
        return Standing(max(1, budget - (summary.get("saved_step") or 0)), summary, warnings)
    if changes:
        warnings.append(f"Not applied, as nothing is left to train: {', '.join(changes)}.")
    more = [f"runner.total_steps={2 * summary['steps']}"] * (summary["steps"] >= budget)
    why = f"This run is already finished, at step {summary['steps']}."
    go_on = resume_command(folder, settings, *more)
    return Standing(0, summary, warnings, f"{why} To train on:\n  {go_on}")


def _refuse_other_experiment(
    folder: RunFolder, settings: Settings, summary: dict[str, Any]
) -> None:
    """Equal settings are not yet the same experiment. Only `resume=` goes on regardless."""
    choose = (
        "For a new experiment, choose another name or run_dir. To go on with that run:\n  "
        + resume_command(folder, settings)
    )
    unsure = [slot for slot, digest in settings.objects.items() if digest.endswith(UNSURE)]
    if unsure and folder.has_run:
        raise ConfigError(
            f"{folder.path} holds a run, and there is no telling whether it was given the same "
            f"{', '.join(unsure)}, which holds weights, a random generator or an open resource. "
            f"{choose}"
        )
    store = CheckpointStore(folder.checkpoints)
    recorded = store.fingerprints()
    edited = changed_code(recorded, code_fingerprints(settings)) if recorded else []
    # An unfinished run goes on from its own weights, whatever has become of its source.
    if summary.get("status") == "finished" and (source := warm_start_checksum(settings)):
        began_from = store.peek().get("warm_start") or source
        edited += ["the policy of warm_start="] * (began_from != source)
    if edited:
        raise ConfigError(
            f"{folder.path} holds a run from before {' and '.join(edited)} changed. {choose}"
        )


def warm_start_checksum(settings: Settings) -> str | None:
    with suppress(DqnError, OSError):
        if settings.warm_start:
            return stored_checksum(find_policy(settings.warm_start, "warm_start"), "policy")
    return None


def _check_collectors(settings: Settings) -> None:
    known = [*AVAILABLE_COLLECTORS, *custom_collectors(settings.metrics)]
    check_names(settings.metrics.collectors, known, "metrics.collectors")
    check_names(settings.metrics.frequent_allowlist, known, "metrics.frequent_allowlist")
    for name in sorted({"wandb", "mlflow"} & set(settings.metrics.collectors)):
        require_extra(name, f"The {name} collector")
