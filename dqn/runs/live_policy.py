"""Gets a training run's present weights between its checkpoints, through two files in its folder.

A reader leaves a request. The trainer answers it with a policy file, and removes the request. So a
run that nobody watches writes nothing, and the two may be on different machines.
"""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

REQUEST = ".live-request"
LIVE_POLICY = ".live-policy.safetensors"
LOOK_SECONDS = 2.0
KEPT_SECONDS = 30.0  # for which an answer outlives a reader that was killed


def request_live_policy(folder: Path) -> None:
    """Does nothing if a request is waiting, or if the folder may only be read."""
    with suppress(OSError):
        (folder / REQUEST).touch(exist_ok=False)  # which follows no link


def remove_live_files(folder: Path) -> None:
    for name in (REQUEST, LIVE_POLICY):
        with suppress(OSError):
            (folder / name).unlink()


class LiveRequests:
    """The trainer's side. Whatever goes wrong with these files, the run goes on."""

    def __init__(self, folder: Path, save_policy: Callable[[Path], None]) -> None:
        self._folder, self._save_policy = folder, save_policy
        self._looked = time.monotonic()
        self._expires = math.inf

    def answer(self, now: float) -> None:
        if now - self._looked >= LOOK_SECONDS:
            self._looked = now
            with suppress(OSError):
                (self._folder / REQUEST).unlink()  # fails if there is none
                self._expires = now + KEPT_SECONDS
                self._save_policy(self._folder / LIVE_POLICY)
            if now > self._expires:
                self.clear()

    def clear(self) -> None:
        """Removes both files, for when the run's own policy file is up to date."""
        self._expires = math.inf
        remove_live_files(self._folder)
