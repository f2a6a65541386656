"""Prints a report's scores and flags within the terminal's width."""

import textwrap
from collections.abc import Sequence
from itertools import zip_longest

from rich.cells import cell_len

from dqn.analysis import tables
from dqn.analysis.cells import Study
from dqn.analysis.results import SCORES
from dqn.support.terminal import WIDTH, printable, say, table, wrapped

MOST_FLAGS_PRINTED = 30
NARROWEST_NAME = 24


def print_scores(study: Study, wanted: Sequence[str]) -> None:
    """Has the kinds of score in `wanted`, and those others that there is room for."""
    rows = [[printable(str(text)) for text in row] for row in tables.scores_shown(study)[1:]]
    columns = {"Seeds": [row[2] for row in rows]}
    for at, kind in enumerate(SCORES):
        pairs = [row[3 + 2 * at : 5 + 2 * at] for row in rows]
        if kind in wanted or any(cell.scores_shown(kind) for cell in study.cells):
            columns[kind] = [score + f" ({count})" * bool(count) for score, count in pairs]

    def room() -> int:
        widths = [max(len(text) for text in [name, *columns[name]]) for name in columns]
        return WIDTH - sum(widths) - 2 * len(widths)

    needed = min(NARROWEST_NAME, max(cell_len(row[1]) + 2 for row in rows))
    for kind in ("best_evaluation", "final_training", "final_evaluation"):
        if room() < needed and kind != wanted[0] and (kind not in wanted or room() < 16):
            columns.pop(kind, None)

    numbers = table([*map(tables.title_of, columns)], zip(*columns.values(), strict=True), range(4))
    headings, *numbered = numbers.split("\n")
    lines = [("", headings)]
    for at, (game, variant, *_) in enumerate(rows):
        if at == 0 or game != rows[at - 1][0]:
            lines += [(part, "") for part in _folded(game, WIDTH, 0)]
        lines += zip_longest(_folded(variant, room(), 2), [numbered[at]], fillvalue="")
    width = max(cell_len(name) for name, rest in lines if rest) + 2
    say("\n".join((name + " " * (width - cell_len(name)) + rest).rstrip() for name, rest in lines))
    say(wrapped(f"Brackets count each seed's episodes. {tables.describe_sources(study)}", 0))


def print_flags(study: Study) -> None:
    for flag in study.flags[:MOST_FLAGS_PRINTED]:
        say(wrapped(f"Flag ({flag.kind}) {flag.where}: {flag.meaning}"))
    if more := study.flags[MOST_FLAGS_PRINTED:]:
        say(f"The page has {len(more)} more flags.")


def _folded(name: str, width: int, indent: int) -> list[str]:
    letters = max(width * len(name) // max(cell_len(name), len(name)), 8)  # some take two cells
    first, later = " " * indent, " " * (indent + 2)
    return textwrap.wrap(name, letters, initial_indent=first, subsequent_indent=later)
