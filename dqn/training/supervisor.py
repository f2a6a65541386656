"""Saves and restores a runner, and answers to the clock and to signals on its behalf."""

import logging
import math
import time
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

import torch

from dqn.backends.numba.backend import NumbaBackend
from dqn.backends.numba.network.onednn import uses_onednn
from dqn.errors import DamagedFileError
from dqn.runs.checkpoint import Checkpoint, CheckpointStore
from dqn.runs.fingerprints import changed_code, code_fingerprints
from dqn.runs.folder import RunFolder, read_summary, storable, timestamp
from dqn.runs.live_policy import LiveRequests
from dqn.runs.location import DISTRIBUTION
from dqn.runs.policy import Policy
from dqn.settings.identity import Changes, decides_learning, describe
from dqn.support.set_aside import set_aside
from dqn.support.signals import Signals
from dqn.support.system import ON_SYSTEM
from dqn.support.terminal import StatusLine
from dqn.training.banner import status
from dqn.training.build import Resources
from dqn.training.loop import Runner
from dqn.training.memory import MemoryWatch
from dqn.training.summary import Summary, package_versions
from dqn.types import State

SUMMARY_SECONDS = 30.0
GPU_KEYS = ("tf32", "deterministic", "fused")
logger = logging.getLogger(__name__)


@dataclass
class RunSupervisor:
    runner: Runner
    folder: RunFolder
    store: CheckpointStore
    summary: Summary
    resources: Resources
    signals: Signals
    status_line: StatusLine
    started: float  # on the monotonic clock
    needs_save: bool = False  # whether `restore` changed what the checkpoint holds
    warm_start: str | None = None  # the checksum of the policy that the run began from
    _code: dict[str, str] = field(init=False)
    _memory: MemoryWatch = field(init=False)
    _live: LiveRequests = field(init=False)
    _earlier_summary: tuple[bytes, State] | None = None  # until it is first replaced
    _saved: float = field(default_factory=time.monotonic)
    _summarised: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        self._code = code_fingerprints(self.runner.settings, as_imported=True)
        self._memory = MemoryWatch(self.runner)
        self._live = LiveRequests(self.folder.path, self._save_policy)

    def out_of_time(self) -> bool:
        return self._seconds_allowed() <= 0

    def poll(self, evaluating: bool = False) -> None:
        now, requests = time.monotonic(), self.signals.take_saves()
        timer = now - self._saved >= 60 * self.runner.settings.checkpoint.period_minutes
        # Read once: a signal that arrives after the decision to save waits for the next poll.
        stopping = self.signals.stop is not None
        shortage = self._memory.shortage(now)
        if requests or stopping or timer or shortage:
            self.save()
        if requests:
            logger.info("Saved a checkpoint at step %d.", self.runner.progress.steps)
            self.signals.pass_on(requests)
        if stopping:
            self.signals.raise_if_stopped()
        if shortage:
            raise shortage
        if not evaluating:  # an answer given after the last save would outlast the run
            self._live.answer(now)
        if now - self._summarised >= SUMMARY_SECONDS:
            self._write_summary()
        if self.status_line.due:
            self.status_line.show(*status(self.runner, self._seconds_allowed(), evaluating))

    def save(self) -> None:
        runner = self.runner
        state = runner.state_dict() | {
            "settings": storable(runner.settings),
            "machine": self._machine(),
            "code": self._code,
            "warm_start": self.warm_start,
            "inexact": self.summary.inexact,
        }
        self.store.save(state, runner.replay.journals())
        self.summary.saved_step, self.summary.saved = runner.progress.steps, timestamp()
        self._save_policy(self.folder.latest_policy)
        self._live.clear()
        self._write_summary()
        runner.watch.lap("saving")
        self._saved = time.monotonic()

    def evaluated(self, score: float) -> None:
        if self.runner.settings.checkpoint.snapshots:
            self.folder.snapshots.mkdir(exist_ok=True)
            self._save_policy(self.folder.snapshot(self.runner.progress.steps), score)
        if self.summary.best is None or score > self.summary.best[0]:
            self._save_policy(self.folder.best_policy, score)
            self.summary.best = (score, self.runner.progress.steps)

    def restore(self, checkpoint: Checkpoint, changes: Changes) -> None:
        runner, state = self.runner, checkpoint.state
        if (path := self.folder.summary).exists():
            self._earlier_summary = (path.read_bytes(), read_summary(path))
        self.warm_start = state["warm_start"]
        self.store.restore(checkpoint, runner.replay.journals())
        restarted = runner.load_state_dict(state, checkpoint.replay_lost)
        steps = self.summary.saved_step = runner.progress.steps
        self.folder.set_aside_snapshots_after(steps)
        requests = runner.callbacks.requests
        if requests.stop and (self.summary.had_finished or requests.stop[0] in changes):
            requests.stop, self.needs_save = None, True  # or a later resume would stop again
        if any(key.startswith("agent.horizon.start") for key in changes):
            runner.agent.restart_horizon()
        logger.info("Resuming from step %d.", steps)
        if changes:
            logger.info("Changed %s.", describe(changes))

        machine = state["machine"]
        reasons = [
            f"{name} changed from {machine.get(name)} to {value}"
            for name, value in self._machine().items()
            if machine.get(name) != value
        ]
        if learned := [key for key in changes if decides_learning(key)]:
            reasons.append(f"{', '.join(learned)} changed")
        reasons += [f"{what} changed" for what in changed_code(state["code"], self._code)]
        if self.resources.device.type == "mps":
            reasons.append("an Apple GPU's arithmetic does not repeat exactly")
        if self.resources.device.type == "cuda" and not runner.settings.runner.deterministic:
            reasons.append("a GPU's arithmetic repeats only with runner.deterministic=true")
        if restarted:
            reasons.append(f"envs {restarted} could not be restored and start a new episode")
        elif carried := runner.envs.changed_attributes(state["envs"]):
            reasons.append(
                f"the env keeps {', '.join(carried)} between episodes, which it can hand over "
                "through state_dict and load_state_dict"
            )
        if checkpoint.replay_lost:
            reasons.append("the replay is missing or damaged, so the current policy refills it")
        for reason in reasons:
            logger.warning("This resume is not exact: %s.", reason)
        self.summary.inexact = state["inexact"] + [f"step {steps}: {r}" for r in reasons]
        self.summary.restarted(changes)
        self._read_best()
        if (latest := self._stored_policy(self.folder.latest_policy)) and latest.steps != steps:
            set_aside(self.folder.latest_policy, self.folder.path, f"is from step {latest.steps}")
        self._save_policy(self.folder.latest_policy)
        self._live.clear()
        if not self.needs_save:
            self._write_summary()

    def discard_stuck_checkpoints(self) -> None:
        """Weights can be finite and yet so large that no update works, whatever its step size."""

        def updates_applied(agent: State) -> float:
            return max(map(float, agent["optimizer"]["steps"].values()))

        now = self.runner.agent.state_dict()

        def stuck(state: State) -> bool:
            then = state["agent"]
            skipped = now["updates"] > then["updates"]
            return skipped and updates_applied(now) == updates_applied(then)

        self.summary.saved_step = self.store.discard_newest(stuck)["progress"]["steps"]

    def _read_best(self) -> None:
        """The file is the record, so a best policy from after the checkpoint is not lost."""
        if best := self._stored_policy(self.folder.best_policy):
            if best.score is None:
                set_aside(self.folder.best_policy, self.folder.path, "is from no evaluation")
            else:
                self.summary.best = (best.score, best.steps)

    def _stored_policy(self, path: Path) -> Policy | None:
        try:
            return Policy.load(path) if path.exists() else None
        except DamagedFileError:
            set_aside(path, self.folder.path, "is damaged")
            return None

    def _save_policy(self, path: Path, score: float | None = None) -> None:
        self.runner.policy(score).save(path)

    def _write_summary(self) -> None:
        self.summary.write("running")
        if self._earlier_summary is not None:
            written, before = self._earlier_summary
            if not before or before.keys() - self.summary.content.keys():
                set_aside(self.folder.summary, self.folder.path, "was edited", written)
            self._earlier_summary = None
        self._summarised = time.monotonic()

    def _machine(self) -> dict[str, object]:
        """What decides the last bit of the arithmetic."""
        libraries = {
            k: v for k, v in package_versions().items() if k not in (DISTRIBUTION, "python")
        }
        runner, device = self.runner.settings.runner, self.resources.device
        numba = isinstance(self.runner.learner.backend, NumbaBackend) and metadata.version("numba")
        kernels = f"fused, revision {NumbaBackend.REVISION}"
        if device.type == "cuda":
            libraries["the GPU"] = torch.cuda.get_device_name(device)
            libraries |= {f"runner.{key}": getattr(runner, key) for key in GPU_KEYS}
        return {
            "runner.threads": self.resources.threads,
            "runner.compile": runner.compile,
            "device": device.type,
            "buffer.storage": "device" if self.runner.learner.source.is_on_device else "host",
            "runner.graphs": self.resources.graphs,
            "the CPU path": f"{kernels} (Numba {numba})" if numba else "plain PyTorch",
            "the instruction set": torch.backends.cpu.get_cpu_capability() + ON_SYSTEM,
            "the dense layers' library": "oneDNN" if uses_onednn() else "torch's own",
        } | libraries

    def _seconds_allowed(self) -> float:
        minutes = self.runner.settings.runner.max_minutes or math.inf
        return 60 * minutes - (time.monotonic() - self.started)
