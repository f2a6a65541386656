"""Errors that the command line prints as one message, with no traceback."""

import errno
import signal
from collections.abc import Iterable
from difflib import get_close_matches


class DqnError(Exception):
    """A failure whose message names the cause and the fix."""


class ConfigError(DqnError, ValueError):
    """A setting is unknown or impossible."""


class DamagedFileError(DqnError):
    """A file is missing, truncated, altered or of the wrong kind."""


class EnvError(DqnError):
    """An environment, or the process that steps it, failed."""


def suggest(word: str, known: Iterable[str]) -> str:
    """Return ' Did you mean ...?' for the closest known word, or nothing."""
    matches = get_close_matches(word, list(known), n=1)
    return f" Did you mean {matches[0]}?" if matches else ""


def death(exit_code: int) -> str:
    """How a process ended, where a negative code is a signal's number."""
    if exit_code >= 0:
        return f"died with exit code {exit_code}"
    hint = ", which often means too little memory" if exit_code == -signal.SIGKILL else ""
    return f"died with signal {-exit_code} ({signal.strsignal(-exit_code)}){hint}"


def explain(error: Exception) -> str:
    """One message for the screen and for the summary."""
    if isinstance(error, DqnError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        where = f": {error.filename}" if error.filename else ""
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        fix = "Free some disk space and resume." if full else "Check that path and its permissions."
        return f"{error.strerror}{where}. {fix}"
    return f"{type(error).__name__}: {error}"
