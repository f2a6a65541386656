"""One process at a time in a run folder."""

import fcntl
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dqn.errors import DqnError
from dqn.support.files import own_file
from dqn.support.locks import try_lock

# A bare flock, because `is_locked` needs a shared lock on a folder that it may only read.
LOCK_NAME = ".lock"
ATTEMPTS, PAUSE_SECONDS = 5, 0.05  # `is_locked` holds the lock for an instant

logger = logging.getLogger(__name__)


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
