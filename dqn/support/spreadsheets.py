"""Reads CSV files as people and spreadsheets save them.

Beautiful Soup decodes the bytes, `csv` splits the rows, and Babel reads the numbers.
"""

import csv
import io
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from pathlib import Path

from babel import Locale
from babel.numbers import NumberFormatError, parse_decimal

from dqn.errors import DamagedFileError
from dqn.support.terminal import say

DELIMITERS = ",;\t|"
MOST_TITLE_LINES = 10
LOCALES = ("en", "de")  # which write 1,234.5 and 1.234,5
MULTIPLES = {"k": 3, "m": 6}  # as powers of ten
FIX = "Correct the file, and save it as CSV with every cell in the General format."


@dataclass(frozen=True)
class Sheet:
    path: Path
    delimiter: str
    header: list[str]
    headings: dict[str, str]  # of those wanted columns that it has, in lower case and unspaced
    rows: dict[int, dict[str, str]]  # those that are not blank, by line

    def require(self, *columns: str) -> None:
        """Each may name a choice, as in `frames or steps`."""
        if missing := [one for one in columns if not self.headings.keys() & one.split(" or ")]:
            header = ", ".join(self.header)[:200] if self.headings else "missing"
            raise DamagedFileError(
                f"{self.path} lacks the column {', and the column '.join(missing)}. Its header is "
                f"{header}. {FIX}"
            )

    def error(self, line: int, problem: str) -> DamagedFileError:
        return DamagedFileError(f"{self.path}, line {line}: {problem}. {FIX}")

    def numbers(
        self,
        columns: Sequence[str],
        counts: Collection[str] = (),
        lines: Iterable[int] | None = None,
    ) -> dict[str, list[float]]:
        """Reads `columns` in the one locale that fits them all. `counts` are whole, or as 1.5M."""
        lines = list(self.rows if lines is None else lines)
        cells = [(line, column, self.rows[line][column]) for line in lines for column in columns]
        readings = [_reading(cells, counts, Locale(name)) for name in LOCALES]
        longest = max(map(len, readings))
        if longest < len(cells):
            line, column, cell = cells[longest]
            kind = "count, such as 1500000 or 1.5M" if column in counts else "number"
            raise self.error(line, f"the {column} {cell!r} is not a {kind}")
        values, *others = (reading for reading in readings if len(reading) == longest)
        if others and self.delimiter != ",":  # which no spreadsheet has beside a decimal comma
            unclear = [at for at, value in enumerate(values) if value != others[0][at]]
            if count := [
                at for at in unclear if cells[at][1] in counts and cells[at][2][-1].isdigit()
            ]:
                values = max(values, *others, key=lambda one: one[count[0]])  # 1.000 is no 1
            elif unclear:
                line, column, cell = cells[unclear[0]]
                raise self.error(
                    line, f"the {column} {cell!r} may have a decimal mark or a thousands separator"
                )
        return {column: values[at :: len(columns)] for at, column in enumerate(columns)}


def read_text(path: Path) -> str:
    """Takes what spreadsheets save: Unicode with a byte-order mark, UTF-8, or Windows-1252."""
    from bs4 import UnicodeDammit  # which a new run need not wait for

    if not (data := path.read_bytes()):
        return ""
    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    encoding = text.original_encoding or "utf-8"
    if text.contains_replacement_characters or not encoding.startswith(("utf", "windows-1252")):
        raise DamagedFileError(f"{path} is not CSV, or has another encoding. Save it as CSV UTF-8.")
    if encoding == "windows-1252":
        say(f"{path} is read as Windows-1252. If its names look wrong, save it as CSV UTF-8.")
    return text.unicode_markup or ""


def read_sheet(text: str, path: Path, wanted: Mapping[str, str]) -> Sheet:
    """`wanted` gives each column's headings, best first. The header is the row with most."""

    def found(row: Sequence[str]) -> dict[str, str]:
        own = set(map(_plain, row))
        every = {column: [*filter(own.__contains__, wanted[column].split())] for column in wanted}
        return {column: headings[0] for column, headings in every.items() if headings}

    lines, line = io.StringIO(text, newline="").readlines(), 0
    candidates: list[tuple[list[str], str, int]] = [([], ",", len(lines))]
    for delimiter in DELIMITERS:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        with suppress(csv.Error):
            for row in islice(reader, MOST_TITLE_LINES):
                candidates.append((row, delimiter, reader.line_num))
    header, delimiter, start = max(candidates, key=lambda one: len(found(one[0])))
    rows: dict[int, dict[str, str]] = {}
    sheet, plain = Sheet(path, delimiter, header, found(header), rows), [*map(_plain, header)]
    if twice := [heading for heading in sheet.headings.values() if plain.count(heading) > 1]:
        raise sheet.error(start, f"two columns are called {twice[0]}")
    places = {column: plain.index(heading) for column, heading in sheet.headings.items()}
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            line = start + reader.line_num
            if row == header or not "".join(row).strip():  # joined files repeat their header
                continue
            if len(row) <= max(places.values()) or any(row[len(header) :]):
                raise sheet.error(
                    line, f"it has {len(row)} cells, and the header has {len(header)}"
                )
            rows[line] = {column: row[place].strip() for column, place in places.items()}
    except csv.Error as error:
        raise sheet.error(max(line, start) + 1, f"it is not CSV from here on ({error})") from None
    return sheet


def _plain(heading: str) -> str:
    return re.sub(r"[-_*.'/\s]", "", heading.lower())


def _reading(
    cells: Sequence[tuple[int, str, str]], counts: Collection[str], locale: Locale
) -> list[float]:
    """The cells' values, up to the first that has none in this locale."""
    values = []
    for _, column, cell in cells:
        power = MULTIPLES.get(cell[-1:].lower(), 0) if column in counts else 0
        # Spaces and apostrophes group digits in any locale.
        digits = re.sub(r"(?<=\d)[\s'\u2019](?=\d{3})", "", cell[:-1] if power else cell)
        digits = digits.strip().replace("\N{MINUS SIGN}", "-")
        try:
            number = Decimal(digits) if digits.isdecimal() else parse_decimal(digits, locale, True)
        except NumberFormatError:
            break
        value = float(number.scaleb(power)) if number.is_finite() else float("inf")
        if abs(value) == float("inf") or (column in counts and (value < 0 or value % 1)):
            break
        values.append(value)
    return values
