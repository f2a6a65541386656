"""Reads what a finished run's summary says of how it went."""

from typing import NamedTuple

from dqn.runs.discovery import StoredRun


class Verdict(NamedTuple):
    kind: str  # in words, such as "no better than random"
    text: str

    @property
    def is_bad(self) -> bool:
        return self.kind != "best is better"


def verdict_of(run: StoredRun) -> Verdict | None:
    """Returns None if all went well, if the run has gone on since, or if it is too old to say."""
    stored = run.summary.get("verdict")
    if run.state != "finished" or not isinstance(stored, dict):
        return None
    return Verdict(str(stored.get("kind")).replace("_", " "), str(stored.get("text", "")))
