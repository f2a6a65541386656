"""Draws the report's figures. Call these functions inside `plotting.style`."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from dqn.analysis.comparison import Comparison
from dqn.analysis.results import Result
from dqn.analysis.statistics import AGGREGATES, Estimate, band
from dqn.analysis.study import Cell, Study
from dqn.analysis.variants import Variant
from dqn.support.plotting import COLOURS, drawable
from dqn.types import Array

LineStyles = Mapping[Variant, dict[str, Any]]
POINTS = 100
DASHES = ("-", "--", "-.", (0, (5, 1, 1, 1, 1, 1)))
# These sizes are in inches. A layout engine would take several times as long for 57 games.
PANEL = (3.0, 2.3)
LEFT, RIGHT, TITLE, BOTTOM, LEGEND_ROW, CHARACTER_WIDTH = 0.75, 0.15, 0.3, 0.5, 0.2, 0.075


def looks_of(variants: Sequence[Variant]) -> LineStyles:
    """Gives each variant a colour and a line style."""
    count = len(COLOURS)
    return {
        variant: {"color": COLOURS[at % count], "linestyle": DASHES[at // count % len(DASHES)]}
        for at, variant in enumerate(variants)
    }


def curves(study: Study, styles: LineStyles, phase: str, axis: str) -> Figure:
    """Draws a panel per game. `phase` is training or evaluation, and `axis` is frames or time."""
    games = study.games
    columns = len(games) if len(games) <= 4 else min(6, math.ceil(len(games) ** 0.5))
    rows = math.ceil(len(games) / columns)
    entries = [(drawable(variant.name), style) for variant, style in styles.items()]
    if any(cell.left_out for cell in study.cells):
        entries.append(("a run that is left out", {"color": "grey", "linestyle": ":"}))
    longest = max(len(name) for name, _ in entries) * CHARACTER_WIDTH + 0.6
    width = max(columns * PANEL[0] + LEFT - 0.5, longest, 4.5)
    across = max(1, min(len(entries), int(width // longest)))
    top = TITLE + 0.1 + LEGEND_ROW * math.ceil(len(entries) / across)
    height = rows * PANEL[1] + top + BOTTOM - 0.4
    figure = Figure((width, height))
    grid = figure.add_gridspec(
        rows,
        columns,
        left=LEFT / width,
        right=1 - RIGHT / width,
        bottom=BOTTOM / height,
        top=1 - top / height,
        wspace=0.24,
        hspace=0.34,
    )
    longest_run = max(
        r.run.summary.get("seconds", 0) for c in study.cells for r in c.counted + c.left_out
    )
    unit, seconds = ("Hours", 3600) if longest_run > 3 * 3600 else ("Minutes", 60)
    for at, game in enumerate(games):
        axes = figure.add_subplot(grid[at])
        for cell in (cell for cell in study.cells if cell.game == game):
            _draw_cell(
                axes, cell, styles[cell.variant], phase, axis, seconds if axis == "time" else 1
            )
        axes.set_title(drawable(game))
        axes.set_xlim(left=0)
        axes.grid()
        for side in (axes.xaxis, axes.yaxis):
            side.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
            if max(np.abs(side.get_view_interval())) >= 10_000:
                side.set_major_formatter(EngFormatter(sep=""))
        if at % columns == 0:
            axes.set_ylabel(f"{phase.title()} score")
        if at + columns >= len(games):
            axes.set_xlabel("Frames" if axis == "frames" else f"{unit} of wall-clock time")
    handles = [Line2D([], [], **style) for _, style in entries]
    figure.legend(handles, [name for name, _ in entries], loc="upper center", ncols=across)
    return figure


def aggregates(comparison: Comparison, styles: LineStyles, score: str) -> Figure:
    variants = list(comparison.aggregates)
    names = [_wrapped(variant.name) for variant in variants]
    figure = Figure((8.5 + _label_width(names), 0.95 + _rows_height(names)), layout="constrained")
    for axes, metric in zip(
        figure.subplots(1, len(AGGREGATES), sharey=True), AGGREGATES, strict=True
    ):
        estimates = [comparison.aggregates[variant][metric] for variant in variants]
        _draw_intervals(axes, names, estimates, [styles[variant] for variant in variants])
        axes.set_title(metric)
    figure.supxlabel(f"Human-normalised {score} score", fontsize="medium")
    return figure


def profiles(comparison: Comparison, styles: LineStyles, score: str) -> Figure:
    names = [_wrapped(variant.name) for variant in comparison.profiles]
    size = (5 + _label_width(names), max(3, 0.7 * _rows_height(names)))
    figure = Figure(size, layout="constrained")
    axes = figure.subplots()
    for variant, shares in comparison.profiles.items():
        _draw_band(axes, comparison.thresholds, shares, styles[variant])
    axes.set(xlabel=f"Human-normalised {score} score τ", ylabel="Share of runs above τ")
    axes.grid()
    figure.legend(axes.get_lines(), names, loc="outside right upper")
    return figure


def improvements(comparison: Comparison, styles: LineStyles) -> Figure:
    pairs = list(comparison.improvements)
    firsts, seconds = ([_wrapped(pair[side].name) for pair in pairs] for side in (0, 1))
    size = (
        4 + _label_width(firsts) + _label_width(seconds),
        0.8 + max(map(_rows_height, (firsts, seconds))),
    )
    figure = Figure(size, layout="constrained")
    axes = figure.subplots()
    _draw_intervals(
        axes, firsts, list(comparison.improvements.values()), [styles[a] for a, _ in pairs]
    )
    axes.secondary_yaxis("right").set_ticks(range(len(pairs)), seconds)
    axes.axvline(0.5, color="grey", linewidth=0.8)
    axes.set(xlim=(-0.02, 1.02), xlabel="Probability that left scores above right")
    return figure


def _draw_cell(
    axes: Axes, cell: Cell, style: dict[str, Any], phase: str, axis: str, unit: int
) -> None:
    if mean := _seed_curves(cell.counted, phase, axis):
        marker = {"marker": "o", "markersize": 3} if len(mean[0]) <= 20 else {}
        _draw_band(axes, mean[0] / unit, band(mean[1]), style | marker)
    for result in cell.left_out:
        if curve := _seed_curves([result], phase, axis):
            points, (scores,) = curve
            dotted: dict[str, Any] = style | {
                "linestyle": ":",
                "linewidth": 0.9,
                "marker": "x" * (len(points) == 1),
            }
            axes.plot(points / unit, scores, **dotted)


def _seed_curves(results: Sequence[Result], phase: str, axis: str) -> tuple[Array, Array] | None:
    """Returns x values and (seeds, points) scores, over the range that every seed covers."""
    tables = [result.training if phase == "training" else result.evaluations for result in results]
    positions = [result.positions(rows, axis) for result, rows in zip(results, tables, strict=True)]
    if not positions or not all(map(len, positions)):
        return None
    if phase == "evaluation" and len({len(x) for x in positions}) == 1:
        return np.mean(positions, 0), np.array([rows["score"] for rows in tables])
    fewest = results[0].min_episodes if phase == "training" else 1
    first = max(x[:fewest][-1] for x in positions)
    last = max(first, min(x[-1] for x in positions))
    points = np.linspace(first, last, POINTS if last > first else 1)
    if phase == "training":
        return points, np.array([result.training_curve(axis, points) for result in results])
    return points, np.array(
        [np.interp(points, x, rows["score"]) for x, rows in zip(positions, tables, strict=True)]
    )


def _draw_band(axes: Axes, points: Array, estimate: Estimate, style: Mapping[str, Any]) -> None:
    axes.plot(points, estimate.value, linewidth=1.4, **style)
    if len(points) == 1:
        axes.vlines(points, estimate.low, estimate.high, style["color"], linewidth=5, alpha=0.2)
    else:
        shade = {"color": style["color"], "alpha": 0.2, "linewidth": 0}
        axes.fill_between(points, estimate.low, estimate.high, **shade)


def _draw_intervals(
    axes: Axes, names: list[str], estimates: Sequence[Estimate], styles: Sequence[Mapping[str, Any]]
) -> None:
    axes.use_sticky_edges = False
    for row, ((value, low, high), style) in enumerate(zip(estimates, styles, strict=True)):
        if np.isfinite(low):
            axes.barh(row, high - low, 0.6, low, color=style["color"], alpha=0.65)
        axes.vlines(value, row - 0.3, row + 0.3, "black")
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
    axes.grid(axis="x")


def _wrapped(name: str) -> str:
    return textwrap.fill(drawable(name), 48)


def _label_width(names: Sequence[str]) -> float:
    return CHARACTER_WIDTH * max(len(line) for name in names for line in name.split("\n"))


def _rows_height(names: Sequence[str]) -> float:
    return len(names) * (0.32 + 0.14 * max(name.count("\n") for name in names))
