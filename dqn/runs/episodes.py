"""Reads `episodes.csv`, as training wrote it or as a spreadsheet saved it again."""

import csv
import io
import json
import math
import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from dqn.errors import DamagedFileError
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
MOST_TITLE_LINES = 10
FIX = "Restore the file, or save it as CSV with every cell in the General format."


def read_episodes(path: Path, still_written: bool = False) -> Array:
    """Returns rows of `COLUMNS` in the order of play. `still_written` drops a torn last line."""
    data = path.read_bytes()
    text = data.decode(json.detect_encoding(data), "replace")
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
    try:
        cells = _cells(text, path)
    except csv.Error as error:
        raise DamagedFileError(f"{path} is not CSV throughout: {error}. {FIX}") from None
    decimals = " ".join(row[name] for row in cells.values() for name in ("seconds", "score"))
    mark = re.search(r"\d([.,])(\d{1,2}|\d{4,})\b(?![.,]\d)", decimals)
    rows = np.empty(len(cells), COLUMNS)
    for index, (line, row) in enumerate(cells.items()):
        for name, cell in row.items():
            try:
                rows[name][index] = _value(name, cell, mark[1] if mark else None)
            except (ValueError, OverflowError) as error:
                raise DamagedFileError(
                    f"{path}, line {line}: the {name} {cell!r} {error}. {FIX}"
                ) from None
    return rows


def _cells(text: str, path: Path) -> dict[int, dict[str, str]]:
    """Returns the rows that are not blank, by line number."""
    lines = re.split(r"\r\n|\r|\n", text)
    for start, line in enumerate(lines[:MOST_TITLE_LINES]):
        for delimiter in ",;\t|":
            header = [cell.strip(' "').lower() for cell in line.split(delimiter)]
            if not set(NAMES) <= set(header):
                continue
            found = {}
            rows = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
            for number, row in enumerate(rows, start + 2):
                if not "".join(row).strip():
                    continue
                if len(row) <= max(map(header.index, NAMES)) or any(row[len(header) :]):
                    raise DamagedFileError(
                        f"{path}, line {number} has {len(row)} cells, and the header has "
                        f"{len(header)}. {FIX}"
                    )
                found[number] = {name: row[header.index(name)].strip() for name in NAMES}
            return found
    raise DamagedFileError(f"{path} lacks the header {HEADER.strip()}, or is not CSV. {FIX}")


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
    if decimal_mark is None and re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", cell):
        raise ValueError("may have a decimal mark or a thousands separator")
    grouping = "[.' \u00a0\u202f]" if decimal_mark == "," else "[,' \u00a0\u202f]"
    plain = cell.replace("\u2212", "-")
    if re.match(rf"-?[1-9]\d{{0,2}}({grouping}\d{{3}})+\b", plain):
        plain = re.sub(grouping, "", plain)
    try:
        number = float(plain.replace(",", ".") if decimal_mark == "," else plain)
    except ValueError:
        is_date = re.search(
            r"\d[-/:.]\d+[-/:.]\d|\d[-/:]\d|\d[-. ]+[A-Za-z]{3}\b|\b[A-Za-z]{3}[-. ]+\d", cell
        )
        raise ValueError("was turned into a date" if is_date else "is not a number") from None
    if not math.isfinite(number) or (whole and number % 1):
        raise ValueError(f"is not a {'whole' if whole else 'finite'} number")
    return number
