"""File locks. The kernel holds them: they end with their process, and no copy has them."""

import fcntl
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from dqn.errors import DqnError
from dqn.support.files import own_file

LOCK_NAME = ".lock"
ATTEMPTS, PAUSE_SECONDS = 5, 0.05  # `is_locked` holds the lock for an instant
logger = logging.getLogger(__name__)


def try_lock(file: IO[str], kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def run_lock(folder: Path) -> Iterator[None]:
    """One process at a time in a run folder."""
    with own_file(folder / LOCK_NAME).open("a") as file:
        try:
            for _ in range(ATTEMPTS):
                if try_lock(file):
                    break
                time.sleep(PAUSE_SECONDS)
            else:
                raise DqnError(
                    f"Another process is running in {folder}. Wait for it, stop it, or choose "
                    "another name or run_dir."
                )
        except OSError as error:
            logger.warning(
                "This file system has no locks (%s): nothing keeps a second process out of %s.",
                error.strerror,
                folder,
            )
        yield


def is_locked(folder: Path) -> bool | None:
    """Whether a process is running in `folder`. None where the file system cannot tell."""
    try:
        with (folder / LOCK_NAME).open() as file:
            return not try_lock(file, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False
    except OSError:
        return None
