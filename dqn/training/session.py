"""One invocation of one run: check, find or make the folder, train, and record how it ended."""

import logging
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any

from dqn.agent.guards import GuardError
from dqn.envs import VectorEnv
from dqn.errors import DqnError, explain
from dqn.metrics import RunInfo
from dqn.runs import resume
from dqn.runs.archive import write_archive
from dqn.runs.checkpoint import CheckpointStore
from dqn.runs.folder import RunFolder, read_summary
from dqn.runs.location import OUTPUTS, claim_timestamp_name, folder_under, locate
from dqn.settings import Settings
from dqn.settings.identity import learning_settings
from dqn.settings.validation import parse
from dqn.support.locks import run_lock
from dqn.support.signals import Interrupted, Signals
from dqn.support.terminal import StatusLine, command, duration, messages_to
from dqn.training.banner import banner, tensorboard_command
from dqn.training.build import Resources, build_runner, choose_resources
from dqn.training.checks import canonical, check_settings
from dqn.training.estimate import Estimate, estimate_needs, measure_speed
from dqn.training.summary import Summary
from dqn.training.supervisor import RunSupervisor
from dqn.training.warm_start import WarmStart, read_warm_start
from dqn.types import EnvSpec

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """A run that has passed every check. Nothing has been written for it."""

    settings: Settings
    spec: EnvSpec
    resources: Resources
    estimate: Estimate
    warm_start: WarmStart | None


def train(
    settings: Settings,
    started: float | None = None,
    envs: VectorEnv | None = None,
    signals: Signals | None = None,
) -> dict[str, Any]:
    """Run or resume to the end of the budget, and return the summary with its `folder`.

    `started` is when the time budget began, on the monotonic clock. `envs` are those of
    `early_envs`, which the caller closes. `signals` are the caller's own, already entered.
    """
    started = time.monotonic() if started is None else started
    settings = canonical(settings)
    with messages_to(), ExitStack() as cleanup:
        signals = signals or cleanup.enter_context(Signals())
        folder = locate(settings)
        if folder and folder.path.is_dir() and not settings.dry_run:
            if not settings.trust:
                folder.refuse_linked_folders()
            cleanup.enter_context(run_lock(folder.path))
            if finished := _finished_summary(folder, settings):
                return finished | {"folder": str(folder.path)}
            plan = make_plan(settings)
        else:
            plan = make_plan(settings)
            if settings.dry_run:
                return _dry_run(plan, folder)
            signals.raise_if_stopped()
            if folder is None:
                name = claim_timestamp_name()
                plan = replace(plan, settings=settings.model_copy(update={"name": name}))
                folder = folder_under(name, settings)
            folder.path.mkdir(parents=True, exist_ok=True)
            cleanup.enter_context(run_lock(folder.path))
        supervisor = _prepare(plan, folder, signals, cleanup, started, envs)
        _run(supervisor)
        signals.raise_if_stopped()  # one that came after the last poll must still end a sweep
        return supervisor.summary.content | {"folder": str(folder.path)}


def _finished_summary(folder: RunFolder, settings: Settings) -> dict[str, Any] | None:
    if not (folder.config.exists() or folder.has_run):
        return None
    stored, summary = resume.stored_settings(folder), read_summary(folder.summary)
    resume.check_same_run(folder, stored, settings)
    if resume.is_past_budget(summary, stored, settings):
        logger.info(
            "This run was extended, and is already at step %d. To train on:\n  %s",
            summary["saved_step"],
            command("train", "resume", folder.path),
        )
        return summary
    if not resume.is_finished(summary, stored, settings):
        return None
    if changes := resume.allowed_changes(stored, settings):
        logger.warning("Not applied, as nothing is left to train: %s.", ", ".join(changes))
    more = "" if summary["steps"] < settings.runner.total_steps else " runner.total_steps=MORE"
    logger.info(
        "This run is already finished, at step %d. To train on:\n  %s%s",
        summary["steps"],
        command("train", "resume", folder.path),
        more,
    )
    return summary


def make_plan(settings: Settings) -> Plan:
    folder, spec = locate(settings), check_settings(settings)
    resources = choose_resources(settings, spec)
    estimate = estimate_needs(settings, spec, resources)
    estimate.check(folder.path if folder else OUTPUTS)
    warm_start = None if folder and folder.has_run else read_warm_start(settings, spec)
    return Plan(settings, spec, resources, estimate, warm_start)


def _dry_run(plan: Plan, folder: RunFolder | None) -> dict[str, Any]:
    settings, done = plan.settings, 0
    if folder and (folder.config.exists() or folder.has_run):
        stored = resume.stored_settings(folder)
        resume.check_same_run(folder, stored, settings)
        resume.allowed_changes(stored, settings)
        done = read_summary(folder.summary).get("saved_step") or 0
    speed = measure_speed(settings, plan.spec, plan.resources)
    seconds = max(0, settings.runner.total_steps - done) / speed
    seconds = min(seconds, 60 * (settings.runner.max_minutes or seconds))
    rows = {
        "Needs": plan.estimate.describe(folder.path if folder else OUTPUTS),
        "Time": f"about {duration(seconds)} plus evaluation, at {speed:,.0f} steps a second",
    }
    logger.info(
        "%s\nDry run: nothing was written.", banner(settings, plan.spec, plan.resources, rows)
    )
    return {"status": "dry_run", "steps_per_second": speed, "seconds": seconds}


def _prepare(
    plan: Plan,
    folder: RunFolder,
    signals: Signals,
    cleanup: ExitStack,
    started: float,
    envs: VectorEnv | None,
) -> RunSupervisor:
    """Build the runner and bring it to its last checkpoint, or to a first one at step 0."""
    settings, resources = plan.settings, plan.resources
    store = CheckpointStore(folder.checkpoints, settings.checkpoint.keep)
    cleanup.enter_context(messages_to(folder.log))
    checkpoint, changes = None, {}
    if folder.has_run:
        checkpoint = store.newest_usable()
        before = parse(Settings, checkpoint.state["settings"])
        changes = resume.allowed_changes(before, settings)
        if settings.runner.threads == "auto":
            resources = replace(resources, threads=checkpoint.state["machine"]["runner.threads"])
    folder.write_config(settings)

    rows = {"Needs": plan.estimate.describe(folder.path), "Folder": str(folder.path)}
    if "tensorboard" in settings.metrics.collectors:
        rows["Watch"] = tensorboard_command(folder.path)
    logger.info(banner(settings, plan.spec, resources, rows))
    runner = build_runner(settings, plan.spec, resources, folder.path, cleanup, started, envs)
    summary = Summary(folder.summary, runner, resources)
    supervisor = RunSupervisor(
        runner, folder, store, summary, resources, signals, StatusLine(), started
    )
    if checkpoint:
        supervisor.restore(checkpoint, changes)
        runner.reporter.start(_describe(settings, folder))
    else:
        if plan.warm_start:
            plan.warm_start.apply(runner.agent, settings, plan.spec)
        runner.start()
        runner.reporter.start(_describe(settings, folder))
        runner.watch.lap("setup")
        supervisor.save()
    runner.watch.lap("setup")
    return supervisor


def _describe(settings: Settings, folder: RunFolder) -> RunInfo:
    return RunInfo(folder.path.name, settings.name, settings.choices | learning_settings(settings))


def _run(supervisor: RunSupervisor) -> None:
    runner, summary, folder = supervisor.runner, supervisor.summary, supervisor.folder
    try:
        with supervisor.status_line:
            stopped_by = runner.run(supervisor)
        runner.reporter.guard_counts(runner.progress.steps, runner.guards.counts)
        summary.write("finished", stopped_by)
    except (Interrupted, SystemExit) as interruption:  # a launcher exits once it has requeued
        cause = str(interruption) if isinstance(interruption, Interrupted) else "launcher"
        summary.write("interrupted", cause)
        runner.reporter.cut_short("interrupted")
        go_on = command("train", "resume", folder.path)
        logger.info("Saved at step %d. To go on:\n  %s", runner.progress.steps, go_on)
        raise
    except Exception as error:
        _record_failure(supervisor, error)
        raise
    if not runner.settings.checkpoint.keep_replay:
        supervisor.store.drop_replay()
    score = runner.reporter.eval_score
    logger.info(
        "Finished at step %d after %s (runner.%s)%s. To score the policy:\n  %s",
        runner.progress.steps,
        duration(runner.watch.seconds),
        stopped_by,
        "" if score is None else f", with an evaluation score of {score:.1f}",
        command("evaluate", "checkpoint", folder.path),
    )


def _record_failure(supervisor: RunSupervisor, error: Exception) -> None:
    """Each record is tried by itself, as the disk may be what failed."""
    runner, folder = supervisor.runner, supervisor.folder
    message = explain(error)
    if isinstance(error, GuardError) and not runner.settings.guards.strict:
        with suppress(OSError, DqnError):
            supervisor.discard_stuck_checkpoints()
    with suppress(OSError):
        supervisor.summary.write("failed", error=message)
    logger.error(message, exc_info=not isinstance(error, DqnError | OSError))
    with suppress(Exception):
        runner.reporter.cut_short("failed")
        runner.reporter.guard_counts(runner.progress.steps, runner.guards.counts)
    if isinstance(error, GuardError) and error.evidence:
        with suppress(OSError):
            write_archive(folder.path / "offending_batch.safetensors", "batch", error.evidence)
            logger.info(
                "The offending batch is in %s.", folder.path / "offending_batch.safetensors"
            )
    logger.info(
        "The run failed. Its last checkpoint, at step %d, is whole. To go on from there:\n  %s",
        supervisor.summary.saved_step,
        command("train", "resume", folder.path),
    )
