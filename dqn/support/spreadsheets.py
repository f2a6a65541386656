"""Reads CSV files as people and spreadsheets save them."""

import csv
import json
import math
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from dqn.errors import DamagedFileError

MOST_TITLE_LINES = 10
FIX = "Restore the file, or save it as CSV with every cell in the General format."
# Given a line's cells in lower case, it returns each column's place, or None for no header.
HeaderReader = Callable[[list[str]], dict[str, int] | None]


class Sheet(NamedTuple):
    rows: dict[int, dict[str, str]]  # those that are not blank, by line number
    delimiter: str


def read_text(path: Path) -> str:
    data = path.read_bytes()
    return data.decode(json.detect_encoding(data), "replace")


def read_sheet(text: str, path: Path, read_header: HeaderReader, fix: str = FIX) -> Sheet | None:
    """Returns None if none of the first lines is a header."""
    lines = re.split(r"\r\n|\r|\n", text)
    for start, line in enumerate(lines[:MOST_TITLE_LINES]):
        for delimiter in ",;\t|":
            header = [cell.strip(' "').lower() for cell in line.split(delimiter)]
            if not (places := read_header(header)):
                continue
            try:
                rows = [*csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)]
            except csv.Error as error:
                raise DamagedFileError(f"{path} is not CSV throughout: {error}. {fix}") from None
            found = {}
            for number, row in enumerate(rows, start + 2):
                if not "".join(row).strip():
                    continue
                if len(row) <= max(places.values()) or any(row[len(header) :]):
                    raise DamagedFileError(
                        f"{path}, line {number} has {len(row)} cells, and the header has "
                        f"{len(header)}. {fix}"
                    )
                found[number] = {name: row[place].strip() for name, place in places.items()}
            return Sheet(found, delimiter)
    return None


def find_decimal_mark(cells: Iterable[str]) -> str | None:
    """Looks for a mark that cannot be a thousands separator."""
    mark = re.search(r"\d([.,])(\d{1,2}|\d{4,})\b(?![.,]\d)", " ".join(cells))
    return mark[1] if mark else None


def read_number(cell: str, decimal_mark: str | None, whole: bool = False) -> float:
    """Raises a ValueError whose text completes "the cell ..."."""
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
