"""Writes rows as CSV, Markdown and LaTeX, escaping whatever would be read as markup."""

import csv
import io
import re
from collections.abc import Sequence

Rows = Sequence[Sequence[object]]  # the first row holds the headings
LATEX = {
    **{letter: f"\\{letter}" for letter in "&%$#_{}"},
    **{letter: f"{{{letter}}}" for letter in "[]*"},  # after \\ these would be its arguments
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}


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
    def line(row: Sequence[object]) -> str:
        cells = ["".join(LATEX.get(c, c) for c in _one_line(cell)) for cell in row]
        cells[text_columns:] = [re.sub(r"-(?=\d)", "$-$", cell) for cell in cells[text_columns:]]
        return " & ".join(cells) + r" \\"

    columns = "l" * text_columns + "r" * (len(rows[0]) - text_columns)
    lines = [f"% {note}", r"% Needs \usepackage{booktabs}.", rf"\begin{{tabular}}{{{columns}}}"]
    lines += [r"\toprule", line(rows[0]), r"\midrule", *map(line, rows[1:]), r"\bottomrule"]
    return "\n".join([*lines, r"\end{tabular}", ""])


def _one_line(cell: object) -> str:
    return " ".join(str(cell).split())
