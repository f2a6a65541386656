"""Lets only one process at a time run in a run folder."""

import fcntl
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dqn.errors import DqnError
from dqn.support.files import refuse_symlink
from dqn.support.locks import try_lock

# This is a bare flock, because `is_locked` needs a shared lock in a folder that it may only read.
LOCK_NAME = ".lock"
ATTEMPTS, PAUSE_SECONDS = 5, 0.05  # `is_locked` holds the lock for an instant

logger = logging.getLogger(__name__)


@contextmanager
def run_lock(folder: Path) -> Iterator[None]:
    """Holds the folder's lock, or raises `DqnError` if another process has it."""
    with refuse_symlink(folder / LOCK_NAME).open("a") as file:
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
    """Says whether a process runs in `folder`, or returns None if the file system cannot tell."""
    try:
        with (folder / LOCK_NAME).open() as file:
            return not try_lock(file, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False
    except OSError:
        return None
