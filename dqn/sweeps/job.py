"""One job of a sweep, in whichever process a launcher gives it."""

import gc
import logging
import os
import platform
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache

from dqn.errors import DqnError, explain
from dqn.files import write_json
from dqn.hardware import Share, sharing
from dqn.identity import identity
from dqn.locks import run_lock
from dqn.run_folder import SUMMARY_VERSION, RunFolder, read_summary, timestamp
from dqn.settings import Settings
from dqn.signals import SAVING, STOPPING, Interrupted, Signals
from dqn.sweeps.board import POLL_SECONDS, Board, Outcome
from dqn.sweeps.engine import Engine
from dqn.terminal import messages_to, prefixed, say
from dqn.training.folder import locate

logger = logging.getLogger(__name__)
_busy = threading.Lock()  # held while this process runs a job


class SweepStopped(DqnError):
    """Ends a search. A launcher would take `Interrupted` for a crash, and kill the other jobs."""


@dataclass(frozen=True)
class Sweep:
    """What each job is told. It is made in the command's process, and travels as a pickle."""

    board: Board
    engine: Engine
    worst: float | None  # what a failed trial of a search returns
    tracebacks: bool = field(default_factory=lambda: os.environ.get("HYDRA_FULL_ERROR") == "1")
    working_folder: str = field(default_factory=os.getcwd)
    command: tuple[str, int] = field(default_factory=lambda: (platform.node(), os.getpid()))

    def run_job(self, number: int, load: Callable[[], Settings]) -> float | None:
        """Returns the objective. A failure goes onto the board, so that the other jobs go on."""
        if not self.board.path.is_dir():
            raise DqnError(
                f"{platform.node()} does not see {self.board.path.parent}. Start the sweep from "
                "a folder that every node has at the same path."
            )
        os.chdir(self.working_folder)
        in_command = self.command == (platform.node(), os.getpid())
        try:
            with _busy, self._surroundings(number, in_command) as signals:
                return self._train(number, load, signals)
        except Interrupted as interruption:
            self.board.post(Outcome(number, "interrupted"))
            if in_command:
                raise
            if self.worst is None:
                return None
            raise SweepStopped(f"Job {number} was stopped by {interruption}.") from None
        finally:
            gc.collect()  # the next job's check on memory must not meet this one's replay

    @contextmanager
    def _surroundings(self, number: int, in_command: bool) -> Iterator[Signals]:
        engine = self.engine
        with ExitStack() as stack:
            slot = None
            if engine.kind == "joblib" and not in_command:
                _serve_only(self.command[1])
                slot = stack.enter_context(self.board.slot())
            stack.enter_context(sharing(Share(engine.cores, slot)))
            stack.enter_context(prefixed("" if in_command else f"[#{number}] "))
            # Slurm sends SIGTERM before it requeues, and a job that then returned would be over.
            saving = (*SAVING, signal.SIGTERM) if engine.kind == "submitit" else SAVING
            signals = stack.enter_context(Signals(saving))
            stack.enter_context(self._listening(signals, child=slot is not None))
            yield signals

    @contextmanager
    def _listening(self, signals: Signals, child: bool) -> Iterator[None]:
        done = threading.Event()

        def look() -> None:
            orphaned = child and os.getppid() != self.command[1]
            if number := self.board.stop_signal() or (orphaned and signal.SIGHUP):
                signals.on_stop(number)

        def listen() -> None:
            while not done.wait(POLL_SECONDS):
                look()

        look()
        threading.Thread(target=listen, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _train(self, number: int, load: Callable[[], Settings], signals: Signals) -> float | None:
        signals.raise_if_stopped()
        from dqn.guards import GuardError  # only now, as a stopped job should not wait for torch
        from dqn.training.checks import canonical
        from dqn.training.session import train

        settings = folder = where = None
        try:
            settings = canonical(load())
            if folder := locate(settings):
                where = str(folder.path)
            # A search may ask for one trial twice. The second then finds it finished.
            with self.board.turn(identity(settings), signals.raise_if_stopped):
                summary = train(settings, signals=signals)
        except Exception as error:
            say(f"Job {number} failed: {explain(error)}")
            if self.tracebacks:
                say(traceback.format_exc())
            if settings and folder:
                with suppress(OSError, DqnError):
                    _record_failed_start(folder, settings, error)
            status = "diverged" if isinstance(error, GuardError) else "failed"
            self.board.post(Outcome(number, status, where, explain(error)))
            return self.worst
        self.board.post(Outcome(number, "finished", where))
        objective: float | None = summary.get(settings.objective)
        return self.worst if objective is None else objective


@cache
def _serve_only(parent: int) -> None:
    """Have a pool's worker outlive a signal between jobs, and not outlive the command."""
    for number in STOPPING:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: None)

    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(POLL_SECONDS)
        with _busy:
            os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()


def _record_failed_start(folder: RunFolder, settings: Settings, error: Exception) -> None:
    """A single run that is refused leaves nothing. In a sweep, its absence would go unseen."""
    folder.path.mkdir(parents=True, exist_ok=True)
    with run_lock(folder.path), messages_to(folder.log):
        summary, message = read_summary(folder.summary), explain(error)
        if summary.get("error") == message:
            return  # it failed while training, which has its own record
        logger.error(message, exc_info=not isinstance(error, DqnError | OSError))
        if not folder.has_run:
            if not folder.config.exists():
                folder.write_config(settings)
            summary = {"format_version": SUMMARY_VERSION, "steps": 0, "saved_step": None}
        if summary and summary.get("status") != "finished":
            failed = {"status": "failed", "error": message, "written": timestamp()}
            write_json(folder.summary, summary | failed)
