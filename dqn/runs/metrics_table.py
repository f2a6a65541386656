"""Reads a run's scalar metrics from its TensorBoard event files."""

import re
import struct
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event

from dqn.errors import DamagedFileError, DqnError
from dqn.runs.folder import RunFolder
from dqn.types import Array

RECORD_HEAD, RECORD_TAIL = struct.Struct("<Q4x"), 4  # a length and a checksum; another checksum


def read_metrics(folder: RunFolder, names: Collection[str] | None = None) -> Array:
    """Rows of `name`, `step` and `value`. `Train/` and `Eval/` count iterations as their steps.

    Asking only for `names` is many times as fast, partly as it verifies no checksum.
    """
    if not (files := sorted(folder.events.glob("events.out.tfevents.*"))):
        raise DqnError(
            f"{folder.events} holds no event files. Train with tensorboard in metrics.collectors."
        )
    rows = [
        (value.tag, event.step, value.simple_value)
        for path in files
        for event in (
            _mentioning(path, names) if names else LegacyEventFileLoader(str(path)).Load()
        )
        for value in event.summary.value
        if value.HasField("simple_value") and (not names or value.tag in names)
    ]
    longest = max((len(name) for name, _, _ in rows), default=1)
    return np.array(rows, [("name", f"U{longest}"), ("step", "i8"), ("value", "f8")])


def _mentioning(path: Path, names: Collection[str]) -> Iterator[Event]:
    data, at = path.read_bytes(), 0
    mentions = (match.start() for match in re.finditer(_any_of(names), data))
    mention = next(mentions, None)
    while mention is not None and (start := at + RECORD_HEAD.size) <= len(data):
        end = start + RECORD_HEAD.unpack_from(data, at)[0]
        if (at := end + RECORD_TAIL) > len(data):
            return  # the record is still being written
        if mention < at:
            try:
                event = Event.FromString(data[start:end])
            except Exception:  # the class is protobuf's, which only TensorBoard depends on
                raise DamagedFileError(f"{path} is damaged. Restore the file.") from None
            yield event
            mention = next((later for later in mentions if later >= at), None)


def _any_of(names: Collection[str]) -> bytes:
    return b"|".join(re.escape(name.encode()) for name in names)
