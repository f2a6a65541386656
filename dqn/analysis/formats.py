"""Writes rows as CSV, Markdown and LaTeX, escaping whatever would be read as markup."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from dqn.support.terminal import printable

Rows = Sequence[Sequence[object]]  # the first row holds the headings
HEADING_LETTERS, LETTER_EMS = 11, 0.56
LATEX = {
    **{letter: f"\\{letter}" for letter in "&%$#_{}"},
    **{letter: f"{{{letter}}}" for letter in "[]*"},  # after \\ these would be its arguments
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "†": r"$^\dagger$",
    "\N{MINUS SIGN}": "$-$",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "\N{EN DASH}": "--",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    **{
        unicodedata.lookup(f"GREEK {case} LETTER {name.replace('ambda', 'amda')}"): rf"$\{name}$"
        for case, names in {
            "SMALL": "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi "
            "rho sigma tau upsilon phi chi psi omega",
            "CAPITAL": "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega",
        }.items()
        for name in names.split()
    },
}


class Bold(str):
    """A cell that LaTeX sets in bold."""


class Heading(str):
    """A row of its own, which names the rows below it."""


class Span(str):
    """A row's last cell, which runs over all the remaining columns."""


class Table(NamedTuple):
    rows: Rows
    note: str


def score_text(score: float, size: float | None = None) -> str:
    """Keeps three digits of `size`, which is by default its own, as envs may pay in millionths."""
    size = abs(score) if size is None else size
    if 0 < size < 1e-3:
        return f"{score:z.2e}"
    decimals = 2 - math.floor(math.log10(size)) if 0 < size < 1 else 1
    return f"{score:z,.{decimals}f}"


def to_csv(rows: Rows) -> str:
    """Text that is not ASCII gets a byte-order mark, so that spreadsheets read it as UTF-8."""

    def escape_formula(cell: object) -> object:
        is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{cell}" if is_formula else cell

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(escape_formula, row) for row in rows)
    return "\ufeff" * (not text.getvalue().isascii()) + text.getvalue()


def to_markdown(rows: Rows, text_columns: int, note: str) -> str:
    def line(row: Sequence[object]) -> str:
        cells = (re.sub(r"[\\`*_\[\]<>&|$~]", r"\\\g<0>", _one_line(cell)) for cell in row)
        return f"| {' | '.join(cells)} |\n"

    rule = "|---" * text_columns + "|--:" * (len(rows[0]) - text_columns) + "|\n"
    return "".join([line(rows[0]), rule, *map(line, rows[1:]), f"\n{note}\n"])


def to_latex(rows: Rows, text_columns: int, note: str) -> str:
    count = len(rows[0])

    def latex(cell: object, column: int) -> str:
        text = "".join(LATEX.get(letter, letter) for letter in _one_line(cell))
        if column >= text_columns:
            text = re.sub(r"(?<![\w.])-(?=\d)", "$-$", text)
        if isinstance(cell, Bold):
            return r"\textbf{" + r"\boldmath " * ("$-$" in text) + text + "}"
        if isinstance(cell, Heading):
            return rf"\multicolumn{{{count}}}{{l}}{{\textit{{{text}}}}}"
        if isinstance(cell, Span):
            return rf"\multicolumn{{{count - column}}}{{c}}{{{text}}}"
        return text

    def line(cells: Sequence[str]) -> str:
        return " & ".join(cells) + r" \\"

    def heading(cell: object, column: int) -> str:
        """A long one is folded, or its column would be too wide for the page."""
        text = _one_line(cell)
        letters = max([HEADING_LETTERS, *map(len, text.split())])
        if column < text_columns or len(text) <= letters:
            return latex(text, 0)
        return rf"\parbox[b]{{{letters * LETTER_EMS:.1f}em}}{{\raggedleft {latex(text, 0)}\strut}}"

    headings = [heading(cell, column) for column, cell in enumerate(rows[0])]
    columns = "l" * text_columns + "r" * (count - text_columns)
    lines = [f"% {_one_line(note)}", r"% Needs \usepackage{booktabs}."]
    lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", line(headings)]
    for at, row in enumerate(rows[1:]):
        lines += [r"\midrule"] * (at == 0 or isinstance(row[0], Heading))
        lines.append(line([latex(cell, column) for column, cell in enumerate(row)]))
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _one_line(cell: object) -> str:
    return printable(str(cell))
