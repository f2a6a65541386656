"""One process at a time in a run folder."""

import fcntl
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dqn.errors import DqnError
from dqn.files import own_file

LOCK_NAME = ".lock"
logger = logging.getLogger(__name__)


@contextmanager
def run_lock(folder: Path) -> Iterator[None]:
    """The kernel holds the lock, so it ends with its process and does not travel with a copy."""
    with own_file(folder / LOCK_NAME).open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DqnError(
                f"Another process is running in {folder}. Wait for it, stop it, or choose "
                "another name or run_dir."
            ) from None
        except OSError as error:
            logger.warning(
                "This file system has no locks (%s): nothing keeps a second process out of %s.",
                error.strerror,
                folder,
            )
        yield
