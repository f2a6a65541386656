"""A run's statistics by iteration, in a form that stays cheap to put into a checkpoint."""

import gzip
import io
import json
from typing import Any

import numpy as np

from dqn.types import Array

Rows = dict[str, dict[str, list[Any]]]


class History:
    """Holds `{'iteration_<step>': {name: [values]}}`, and encodes only what is new at each save.

    The packed form is an array of gzipped JSON lines. Each line holds the rows that changed between
    two saves, and a row in a later line replaces the same row in an earlier one.
    """

    def __init__(self, stored: Array | Rows | None = None) -> None:
        """`stored` is what `pack` returned, or plain rows."""
        self.rows: Rows = {}
        self._changed: Rows = {}
        self._packed = b""
        if isinstance(stored, np.ndarray):
            self._packed = stored.tobytes()
            with gzip.open(io.BytesIO(self._packed)) as lines:
                for line in lines:
                    self.rows |= json.loads(line)
        elif stored:
            self.rows, self._changed = dict(stored), dict(stored)

    def extend(self, step: int, name: str, values: list[Any]) -> None:
        key = row_key(step)
        self._changed[key] = row = self.rows.setdefault(key, {})
        row.setdefault(name, []).extend(values)

    def pack(self) -> Array:
        if self._changed:
            line = f"{json.dumps(self._changed)}\n".encode()
            self._packed += gzip.compress(line, compresslevel=1, mtime=0)
            self._changed = {}
        return np.frombuffer(self._packed, np.uint8)


def row_key(step: int) -> str:
    return f"iteration_{step}"
