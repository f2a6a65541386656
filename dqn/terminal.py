"""Messages and progress: live on a terminal, plain lines in a pipe or a log file."""

import logging
import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from dqn.files import own_file

LIVE_SECONDS = 0.5
PLAIN_SECONDS = 30.0


class StatusLine:
    """A lost terminal or a closed pipe never ends a run."""

    def __init__(self) -> None:
        console = Console()
        self._live = None
        if sys.stdout.isatty() and console.is_interactive:
            self._live = Live(console=console, auto_refresh=False, transient=True)
        self._shown = time.monotonic()

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            with suppress(OSError):
                self._live.stop()

    @property
    def due(self) -> bool:
        return time.monotonic() - self._shown >= (LIVE_SECONDS if self._live else PLAIN_SECONDS)

    def show(self, done: float, headline: str, details: str) -> None:
        self._shown = time.monotonic()
        if not self._live:
            say(f"{headline} | {details}")
            return
        top = Table.grid(padding=(0, 1))
        top.add_row(ProgressBar(total=1, completed=done, width=24), Text(headline, style="bold"))
        both = Table.grid()
        both.add_row(top)
        both.add_row(Text(details))
        with suppress(OSError):
            self._live.update(both, refresh=True)


class _Messages(logging.Handler):
    def __init__(self, path: Path | None) -> None:
        super().__init__()
        self._path = path

    def emit(self, record: logging.LogRecord) -> None:
        text = ("Warning: " if record.levelno == logging.WARNING else "") + self.format(record)
        if self._path is None:
            if record.levelno < logging.ERROR:  # the command line prints the error that ends it
                say(text)
            return
        with suppress(OSError), self._path.open("a", encoding="utf-8") as file:
            file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}\n")


@contextmanager
def messages_to(path: Path | None = None) -> Iterator[None]:
    """Send the package's log to a file, or else to the screen."""
    logger, handler = logging.getLogger("dqn"), _Messages(path and own_file(path))
    before = (logger.level, logger.propagate)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(before[0])
        logger.propagate = before[1]


def say(text: str) -> None:
    with suppress(OSError):
        print(text, flush=True)


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(max(0, seconds)), 60)
    return f"{minutes // 60}h {minutes % 60:02d}m" if minutes >= 60 else f"{minutes}m {rest:02d}s"


def command(name: str, key: str, path: Path) -> str:
    """A command that works when pasted into a shell, from any folder."""
    launched = Path(sys.argv[0]).absolute()
    script = launched.with_name(f"{name}.py")
    if launched.name in ("train.py", "evaluate.py") and script.exists():
        program = [sys.executable, str(script)]
    else:
        program = [sys.executable, "-m", "dqn", name]
    return f"{shlex.join(program)} {key}={shlex.quote(str(path))}"
