"""The kernel holds these file locks, so they end with their process and are never copied.

Where the file system has no locks, the callers go on without one. `filelock` would by default
fall back on a marker file, which a killed job leaves behind.
"""

import fcntl
from typing import IO


def try_lock(file: IO[str], kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
