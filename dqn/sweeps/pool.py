"""Life in a worker of joblib's pool, where the death of any one worker would end all the jobs."""

import importlib
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from functools import cache

from dqn.support.signals import STOPPING
from dqn.sweeps.board import POLL_SECONDS, Board

_busy = threading.Lock()


def run_apart(job: Callable[[], object], board: Board, command: int) -> int:
    """Run `job` in a child, and return its exit code. `command` is the pool's process."""
    _serve_only(board, command)
    with _busy:
        if sys.platform != "linux":  # elsewhere, a forked child cannot use the system's libraries
            job()
            return 0
        importlib.import_module("dqn.training.session")  # once, for all of this worker's children
        if child := os.fork():
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        try:
            job()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)


@cache
def _serve_only(board: Board, command: int) -> None:
    """Ignore stop signals here, as each job saves and exits by itself. End with the command."""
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
