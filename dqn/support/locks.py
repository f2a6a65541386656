"""File locks. The kernel holds them: they end with their process, and no copy has them."""

import fcntl
from typing import IO


def try_lock(file: IO[str], kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
