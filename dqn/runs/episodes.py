"""Reads `episodes.csv`, as training wrote it or as a spreadsheet saved it again."""

import io
import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from dqn.support.spreadsheets import read_sheet, read_text
from dqn.types import Array

COLUMNS = np.dtype(
    [
        ("phase", "U6"),  # one spare character keeps a longer word from being cut to "train"
        ("step", "i8"),
        ("seconds", "f8"),
        ("score", "f8"),
        ("length", "i8"),
        ("truncated", "i1"),
    ]
)
NAMES = COLUMNS.names or ()
HEADER = ",".join(NAMES) + "\n"
PHASES = ("train", "eval")
TRUTH = {"false": "0", "true": "1"}
COUNTS = ("step", "length", "truncated")


def read_episodes(path: Path, still_written: bool = False) -> Array:
    """Returns rows of `COLUMNS` in the order of play. `still_written` drops a torn last line."""
    text = read_text(path)
    if still_written and _is_torn(text):
        text = text[: text.rindex("\n") + 1]
    rows = _as_written(text)
    rows = _as_saved(text, path) if rows is None else rows
    return rows[np.lexsort((rows["phase"] == "eval", rows["step"]))]


def is_as_written(path: Path) -> bool:
    """False once the user has added a column, or a spreadsheet has saved the file in its way."""
    text = path.read_bytes().decode("ascii", "replace")
    return _as_written(text[: text.rindex("\n") + 1] if _is_torn(text) else text) is not None


def format_row(
    phase: str, step: int, seconds: float, score: float, length: int, truncated: int
) -> str:
    return f"{phase},{step},{seconds:.2f},{score},{length},{truncated:d}\n"


def _is_torn(text: str) -> bool:
    _, newline, last = text.rpartition("\n")
    cells = re.split(r"[,;\t|]", last)
    return bool(newline) and (len(cells) < len(NAMES) or not cells[-1])


def _as_written(text: str) -> Array | None:
    """Reads the trainer's exact format, ten times as fast as `_as_saved`, or returns None."""
    if text == HEADER:
        return np.empty(0, COLUMNS)
    if text.startswith(HEADER) and text[len(HEADER) :].strip() and "E+" not in text:
        with suppress(ValueError):
            rows = np.loadtxt(io.StringIO(text), COLUMNS, None, ",", skiprows=1, ndmin=1)
            finite = np.isfinite(rows["score"] + rows["seconds"]).all()
            if finite and np.isin(rows["phase"], PHASES).all():
                return rows
    return None


def _as_saved(text: str, path: Path) -> Array:
    """Reads a file that a spreadsheet saved, with its delimiter and number format."""
    sheet = read_sheet(text, path, {name: name for name in NAMES})
    sheet.require(*NAMES)
    for line, row in sheet.rows.items():
        if row["phase"].lower() not in PHASES:
            raise sheet.error(line, f"the phase {row['phase']!r} should be train or eval")
        row["truncated"] = TRUTH.get(row["truncated"].lower(), row["truncated"])
        for name, cell in row.items():
            if "E+" in cell or (name in COUNTS and "e+" in cell):
                raise sheet.error(line, f"the {name} {cell!r} was rounded to scientific notation")
    rows = np.empty(len(sheet.rows), COLUMNS)
    rows["phase"] = [row["phase"].lower() for row in sheet.rows.values()]
    for name, values in sheet.numbers(NAMES[1:], COUNTS).items():
        rows[name] = values
    return rows
