"""Keeps a network's weights up to date with a run that is still training."""

import time
from contextlib import suppress
from pathlib import Path

from dqn.errors import DqnError, explain
from dqn.networks import QNetwork
from dqn.runs.discovery import read_state
from dqn.runs.folder import RunFolder
from dqn.runs.live_policy import LIVE_POLICY, remove_live_files, request_live_policy
from dqn.runs.policy import Policy

LOOK_SECONDS = 1.0
REQUEST_SECONDS = 10.0


class Follower:
    """Takes only weights from a newer file, so it never runs code that the first did not name."""

    def __init__(self, path: Path, policy: Policy, network: QNetwork, whole_run: bool) -> None:
        """With `whole_run` it follows the run that `path` is in, and otherwise that file alone."""
        self.policy = policy
        self.run_state: str | None = None
        self.problem: str | None = None
        self._path, self._network, self._whole_run = path, network, whole_run
        self._seen: tuple[int, Path] | None = None
        self._looked = self._requested = float("-inf")

    def update(self, follow: bool) -> None:
        now = time.monotonic()
        if now - self._looked < LOOK_SECONDS:
            return
        self._looked, folder = now, RunFolder(self._path.parent)
        with suppress(DqnError, OSError):
            self.run_state = read_state(folder)[0] if folder.summary.exists() else None
        if self.run_state != "running":
            self.close()
        if not follow:
            return
        training = self._whole_run and self.run_state == "running"
        if training and now - self._requested >= REQUEST_SECONDS:
            self._requested = now
            request_live_policy(folder.path)
        newest = _newest([self._path, folder.path / LIVE_POLICY] if training else [self._path])
        # Once the live weights are gone, the last checkpoint's would be a step back.
        if (
            newest
            and newest != self._seen
            and not (training and self._seen and newest < self._seen)
        ):
            self._seen = newest
            self._load(newest[1])

    def close(self) -> None:
        """Leaves nothing in the run's folder."""
        if self._requested > float("-inf"):
            self._requested = float("-inf")
            remove_live_files(self._path.parent)

    def _load(self, path: Path) -> None:
        try:
            newer, current = Policy.load(path), self.policy
            if (newer.env, newer.network, newer.spec) != (
                current.env,
                current.network,
                current.spec,
            ):
                raise DqnError(f"{path} now has another env or network. Start dqn play again.")
            self._network.load_weights(newer.build().weights())  # `build` checks that they fit
        except (DqnError, OSError) as error:
            if path.exists():  # a checkpoint removes the live policy at any moment
                self.problem = f"The weights were not updated. {explain(error)}"
        else:
            self.policy, self.problem = newer, None


def _newest(paths: list[Path]) -> tuple[int, Path] | None:
    written = []
    for path in paths:
        with suppress(OSError):
            written.append((path.stat().st_mtime_ns, path))
    return max(written, default=None)
