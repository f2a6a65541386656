"""Runs each job in a child of its joblib worker, because a dead worker would end all the jobs."""

import importlib
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from functools import cache

from dqn.support.imports import loading_torch
from dqn.support.signals import STOPPING
from dqn.sweeps.board import POLL_SECONDS, Board

_busy = threading.Lock()


def run_apart(job: Callable[[], object], board: Board, command: int) -> int:
    """Runs `job` in a child and returns its exit code. `command` is the sweep's process id."""
    _prepare_worker(board, command)
    with _busy:
        if sys.platform != "linux":  # elsewhere, a forked child cannot use the system's libraries
            job()
            return 0
        with loading_torch():
            importlib.import_module("dqn.training.session")  # the children inherit this import
        if child := os.fork():
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        try:
            job()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)


@cache
def _prepare_worker(board: Board, command: int) -> None:
    """Ignores stop signals, as each job saves and exits by itself, and exits with the command."""
    for number in STOPPING:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: None)

    def end_with_command() -> None:
        while os.getppid() == command:
            time.sleep(POLL_SECONDS)
        board.ask_to_stop(signal.SIGHUP)
        with _busy:
            os._exit(1)

    threading.Thread(target=end_with_command, daemon=True).start()
