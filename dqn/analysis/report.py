"""`dqn report` turns run folders into figures, tables and one page."""

import re
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from dqn.analysis import figures, tables
from dqn.analysis.comparison import Comparison, compare
from dqn.analysis.formats import to_csv, to_latex, to_markdown
from dqn.analysis.study import Flag, Study, build_study
from dqn.runs.discovery import find_runs
from dqn.settings import ReportSettings
from dqn.support import plotting
from dqn.support.files import user_path, write_text
from dqn.support.pages import write_page
from dqn.support.terminal import printable, say, table

FIGURE_NAMES = (
    r"((training|evaluation)-(frames|time)|(aggregates|profiles|improvement)(-\d+)?)\.(png|pdf)"
)
BAND = "Lines are means over seeds, and bands are 95% bootstrap intervals."
MOST_FLAGS_PRINTED = 30


def write_report(settings: ReportSettings) -> Path:
    """Writes the report and returns the path of its page."""
    root, runs = find_runs(settings.runs)
    study = build_study(runs)
    phase = _phase(study, settings.scores)
    compared = [compare(study, protocol, f"final_{phase}") for protocol in study.protocols]
    names = [*study.games, *(variant.name for variant in study.variants)]
    if undrawable := [name for name in names if plotting.drawable(name) != name]:
        meaning = "Figures give these letters as code points. Install a font that has them."
        study.flags.append(Flag("no font", "; ".join(undrawable), meaning))

    output = user_path(settings.output) if settings.output else root / "report"
    output.mkdir(parents=True, exist_ok=True)
    gallery = _Gallery(output)
    with plotting.style(names):
        curves = _curves(study, gallery)
        sections = [
            _section(study, comparison, number if len(compared) > 1 else 0, phase, gallery)
            for number, comparison in enumerate(compared, 1)
            if comparison
        ]
    gallery.remove_stale()

    shown = tables.scores_shown(study)
    for name, text in {
        "scores.csv": to_csv(tables.scores(study)),
        "scores.md": to_markdown(shown, 2, tables.SCORES_NOTE),
        "scores.tex": to_latex(shown, 2, tables.SCORES_NOTE),
        "aggregates.csv": to_csv(
            tables.aggregates(study, [c for c in compared if c], f"final_{phase}")
        ),
        "runs.csv": to_csv(tables.runs(study)),
        "flags.csv": to_csv([Flag._fields, *study.flags]),
    }.items():
        write_text(output / name, text)
    overview = (
        f"Runs: {len(runs)}, of which {sum(len(cell.counted) for cell in study.cells)} count. "
        f"Games: {len(study.games)}. Variants: {len(study.variants)}."
    )
    write_page(
        output / "report.html",
        "report.html",
        title=root.name,
        overview=overview,
        flags=study.flags,
        scores=shown,
        scores_note=tables.SCORES_NOTE,
        sections=sections,
        curves=curves,
        settings=tables.settings(study),
        runs=[[_brief(cell) for cell in row] for row in tables.runs(study)],
    )

    text_rows = [list(map(str, row)) for row in shown]
    say(f"{table(text_rows[0], text_rows[1:], right=range(2, 6))}\n\n{overview}")
    for flag in study.flags[:MOST_FLAGS_PRINTED]:
        say(printable(f"Flag ({flag.kind}) {flag.where}: {flag.meaning}"))
    if more := study.flags[MOST_FLAGS_PRINTED:]:
        say(f"The page has {len(more)} more flags.")
    say(f"Wrote {output / 'report.html'}, with figures and tables beside it.")
    return output / "report.html"


class _Gallery:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._names: set[str] = set()

    def add(self, name: str, figure: Figure, caption: str) -> tuple[bytes, str]:
        self._names.add(name)
        plotting.save(figure, self._folder / f"{name}.pdf")
        return plotting.save(figure, self._folder / f"{name}.png"), caption

    def remove_stale(self) -> None:
        """Deletes the figures that an earlier report left and this one does not have."""
        for path in self._folder.iterdir():
            if re.fullmatch(FIGURE_NAMES, path.name) and path.stem not in self._names:
                path.unlink()


def _phase(study: Study, wanted: str) -> str:
    if wanted != "auto":
        return {"eval": "evaluation", "train": "training"}[wanted]
    counted = [result for cell in study.cells for result in cell.counted]
    return "evaluation" if all(r.final_evaluation is not None for r in counted) else "training"


def _curves(study: Study, gallery: _Gallery) -> list[tuple[bytes, str]]:
    looks = figures.looks_of(study.variants)
    results = [result for cell in study.cells for result in cell.counted + cell.left_out]
    phases = ["training"] + ["evaluation"] * any(len(result.evaluations) for result in results)
    return [
        gallery.add(
            f"{phase}-{axis}",
            figures.curves(study, looks, phase, axis),
            f"{phase.title()} score against {axis}. {BAND}",
        )
        for phase in phases
        for axis in ("frames", "time")
    ]


def _section(
    study: Study, comparison: Comparison, number: int, phase: str, gallery: _Gallery
) -> dict[str, Any]:
    looks, score, suffix = (
        figures.looks_of(study.variants),
        f"final {phase}",
        f"-{number}" * bool(number),
    )
    drawn = [
        ("aggregates", figures.aggregates(comparison, looks, score), "Aggregate scores."),
        ("profiles", figures.profiles(comparison, looks, score), "Performance profiles."),
    ]
    if comparison.improvements:
        figure = figures.improvements(comparison, looks)
        drawn.append(("improvement", figure, "Probability of improvement."))
    return {
        "number": number,
        "description": f"Human-normalised {score} scores (0 is random play, 1 a human's) with 95% "
        f"stratified bootstrap intervals, on {', '.join(comparison.games)}. "
        f"Protocol: {comparison.protocol}.",
        "rows": tables.aggregates_shown(comparison),
        "figures": [gallery.add(name + suffix, figure, text) for name, figure, text in drawn],
    }


def _brief(cell: object) -> object:
    return "" if cell is None else f"{cell:,.1f}" if isinstance(cell, float) else cell
