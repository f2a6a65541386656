"""Reads `episodes.csv`, as training wrote it or as a spreadsheet saved it again."""

import io
import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from dqn.errors import DamagedFileError
from dqn.support.spreadsheets import FIX, find_decimal_mark, read_number, read_sheet, read_text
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
TRUTH = {"0": 0, "1": 1, "false": 0, "true": 1}


def read_episodes(path: Path, still_written: bool = False) -> Array:
    """Returns rows of `COLUMNS` in the order of play. `still_written` drops a torn last line."""
    text = read_text(path)
    if still_written and _is_torn(text):
        text = text[: text.rindex("\n") + 1]
    rows = _as_written(text)
    rows = _as_saved(text, path) if rows is None else rows
    return rows[np.lexsort((rows["phase"] == "eval", rows["step"]))]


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
    if not (sheet := read_sheet(text, path, _places)):
        raise DamagedFileError(f"{path} lacks the header {HEADER.strip()}, or is not CSV. {FIX}")
    cells = sheet.rows
    mark = find_decimal_mark(row[name] for row in cells.values() for name in ("seconds", "score"))
    rows = np.empty(len(cells), COLUMNS)
    for index, (line, row) in enumerate(cells.items()):
        for name, cell in row.items():
            try:
                rows[name][index] = _value(name, cell, mark)
            except (ValueError, OverflowError) as error:
                raise DamagedFileError(
                    f"{path}, line {line}: the {name} {cell!r} {error}. {FIX}"
                ) from None
    return rows


def _places(header: list[str]) -> dict[str, int] | None:
    return {name: header.index(name) for name in NAMES} if set(NAMES) <= set(header) else None


def _value(name: str, cell: str, decimal_mark: str | None) -> str | float:
    if name == "phase":
        if cell.lower() not in PHASES:
            raise ValueError("should be train or eval")
        return cell.lower()
    if name == "truncated" and cell.lower() in TRUTH:
        return TRUTH[cell.lower()]
    whole = COLUMNS[name].kind == "i"
    if "E+" in cell or (whole and "e+" in cell):
        raise ValueError("was rounded to scientific notation")
    return read_number(cell, decimal_mark, whole)
