"""Lays out a grid of panels at its printed size, with a legend above and a note below.

Everything is measured here, in inches. A layout engine would take several times as long for 57
games, as it draws the figure to measure it.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import EngFormatter, MaxNLocator, NullLocator

from dqn.support.plotting import drawable
from dqn.types import Array

POINT = 1 / 72
LINE = 1.25  # the height of a line of text, in ems
EDGE = 0.04
MARGIN = 0.04  # around the data, as a share of its range
ASPECT, TALLEST_PANEL = 0.68, 2.0
NARROWEST_PANEL = 9.5  # in ems, with its tick labels
MOST_PANELS_WITH_X_TICKS = 12  # ticks take half of the time of drawing
HANDLE = 2.4  # the length of a legend's lines, in ems
LEGEND_SPACING: dict[str, Any] = {
    "borderpad": 0.2,
    "borderaxespad": 0.2,
    "labelspacing": 0.3,
    "columnspacing": 1.2,
    "handletextpad": 0.5,
}
Entry = tuple[str, Mapping[str, Any]]  # a name in the legend, and its line's style


@dataclass(frozen=True)
class Scale:
    limits: tuple[float, float]
    ticks: tuple[float, ...]
    labels: tuple[str, ...]
    is_log: bool = False


@dataclass(frozen=True)
class Panel:
    title: str
    x_label: str
    x: Array  # all that it will show
    y: Array


def figure_width() -> float:
    return float(rcParams["figure.figsize"][0])


def em(size_key: Any = "font.size") -> float:
    return FontProperties(size=rcParams[size_key]).get_size_in_points() * POINT


def text_width(text: str, size_key: Any = "font.size") -> float:
    font = FontProperties(size=rcParams[size_key])
    return max(_line_width(line, font) for line in text.split("\n"))


def folded(text: str, width: float, size_key: Any = "font.size") -> str:
    """Breaks `text` into lines that fit `width`, between words where it can."""
    lines = [""]
    for word in drawable(text).split():
        if text_width(joined := f"{lines[-1]} {word}".lstrip(), size_key) <= width:
            lines[-1] = joined
            continue
        lines += [""] * bool(lines[-1])
        for letter in word:
            lines += [""] * bool(lines[-1] and text_width(lines[-1] + letter, size_key) > width)
            lines[-1] += letter
    return "\n".join(lines)


def make_grid(
    panels: Sequence[Panel],
    y_label: str,
    entries: Sequence[Entry],
    note: str = "",
    log_x: bool = False,
    from_zero: bool = True,
) -> tuple[Figure, list[Axes]]:
    width, label_em = figure_width(), em("axes.labelsize")
    columns = _columns(len(panels), int((width - 2 * label_em) / (NARROWEST_PANEL * em())))
    rows = math.ceil(len(panels) / columns)
    is_roomy = width / columns > 18 * em()
    y_scales = [_linear(panel.y, 4 + is_roomy) for panel in panels]
    y_ticks = max(text_width(label, "ytick.labelsize") for s in y_scales for label in s.labels)
    gutter = y_ticks + _tick_room("y") + 0.9 * em("xtick.labelsize")

    height = min(ASPECT * (width / columns - gutter), TALLEST_PANEL)
    height = max(height, (4.5 + 4 * (rows == 1)) * em())
    y_label = folded(y_label, rows * height + 3 * em(), "axes.labelsize")
    left = EDGE + LINE * label_em * (y_label.count("\n") + 1) - 0.6 * em("xtick.labelsize")
    pitch = (width - left - EDGE - em("xtick.labelsize")) / columns
    across = pitch - gutter
    x_scales = _x_scales(panels, across, log_x, from_zero)
    is_shared = len({(s, p.x_label) for s, p in zip(x_scales, panels, strict=True)}) == 1
    is_crowded = is_shared and len(panels) > MOST_PANELS_WITH_X_TICKS
    is_mixed = len({panel.x_label for panel in panels}) > 1

    titles = [folded(p.title, across + 2 * em(), "axes.titlesize") for p in panels]
    title_rooms = [_title_room(titles[at : at + columns]) for at in range(0, len(titles), columns)]
    x_ticks, x_label = _tick_room("x") + LINE * em("xtick.labelsize"), LINE * label_em
    between = 0.4 * em() + (_tick_room("x") if is_shared else x_ticks) + x_label * is_mixed
    names, legend_columns, legend_room = _legend([name for name, _ in entries], width)
    note = folded(note, width - 2 * EDGE, "xtick.labelsize")
    note_room = (LINE * (note.count("\n") + 1) + 0.4) * em("xtick.labelsize") * bool(note)
    x_labels = [folded(panel.x_label, width - 2 * gutter, "axes.labelsize") for panel in panels]
    bottom = EDGE + note_room + x_ticks + x_label * (x_labels[0].count("\n") + 1)
    total = legend_room + sum(title_rooms) + rows * height + (rows - 1) * between + bottom

    figure, made = Figure((width, total)), []
    for at in range(len(panels)):
        row, column = divmod(at, columns)
        top = legend_room + sum(title_rooms[: row + 1]) + row * (height + between)
        x, y = left + column * pitch + gutter, total - top - height
        axes = figure.add_axes((x / width, y / total, across / width, height / total))
        is_inner = is_shared and at + columns < len(panels)
        _set_scales(axes, x_scales[at], y_scales[at], x_ticks=not (is_inner and is_crowded))
        if is_crowded:
            axes.xaxis.grid(False)
        elif is_inner:
            axes.xaxis.set_tick_params(labelbottom=False)
        axes.set_title(titles[at])
        # A label with a fixed place spares Matplotlib from measuring every tick.
        axes.xaxis.set_label_coords(0.5, -x_ticks / height)
        axes.yaxis.set_label_coords(0, 0.5)
        if is_mixed or columns == len(panels) == 1:
            axes.set_xlabel(x_labels[at])
        made.append(axes)
    label = {"fontsize": rcParams["axes.labelsize"], "color": rcParams["axes.labelcolor"]}
    middle = (bottom + total - legend_room - title_rooms[0]) / 2
    figure.supylabel(y_label, x=EDGE / width, y=middle / total, ma="center", **label)
    if not is_mixed and len(panels) > 1:
        centre = (left + gutter + left + columns * pitch) / 2
        figure.supxlabel(x_labels[0], x=centre / width, y=(EDGE + note_room) / total, **label)
    if note:
        size = rcParams["xtick.labelsize"]
        figure.text(EDGE / width, EDGE / total, note, fontsize=size, va="bottom")
    figure.legend(
        [Line2D([], [], **style) for _, style in entries],
        names,
        loc="upper center",
        ncols=legend_columns,
        handlelength=HANDLE,
        **LEGEND_SPACING,
    )
    return figure, made


def _columns(panels: int, most: int) -> int:
    """One row for a few panels, and otherwise rows that are about equally full."""
    wanted = panels if panels <= 4 else max(3, round(math.sqrt(1.5 * panels)))
    return math.ceil(panels / math.ceil(panels / max(1, min(wanted, most))))


def _legend(names: Sequence[str], width: float) -> tuple[list[str], int, float]:
    """Returns the names as they are printed, the legend's columns, and its height."""
    size = em("legend.fontsize")
    extra = size * (HANDLE + LEGEND_SPACING["handletextpad"] + LEGEND_SPACING["columnspacing"])
    names = [folded(name, width - extra, "legend.fontsize") for name in names]
    for rows in range(1, len(names) + 1):
        # Matplotlib fills the columns in this way.
        columns = np.array_split(np.array(names), math.ceil(len(names) / rows))
        widths = [max(text_width(name, "legend.fontsize") for name in one) for one in columns]
        if sum(widths) + extra * len(columns) <= width:
            break
    lines = max(sum(name.count("\n") + 1 for name in one) for one in columns)
    return names, len(columns), size * (lines * (1.1 + LEGEND_SPACING["labelspacing"]) + 0.7)


def _title_room(titles: Sequence[str]) -> float:
    lines = max(title.count("\n") + bool(title) for title in titles)
    return float(lines * 1.1 * em("axes.titlesize") + rcParams["axes.titlepad"] * POINT)


def _tick_room(axis: str) -> float:
    return float(sum(rcParams.find_all(rf"{axis}tick\.major\.(size|pad)").values())) * POINT


def _x_scales(panels: Sequence[Panel], width: float, log: bool, from_zero: bool) -> list[Scale]:
    """Panels share one scale if their ranges are alike."""
    ends = [panel.x.max() for panel in panels if len(panel.x)] or [1]
    is_alike = max(ends) <= 1.5 * min(ends) and len({panel.x_label for panel in panels}) == 1
    groups = [np.concatenate([p.x for p in panels])] if is_alike else [p.x for p in panels]

    def fitted(values: Array) -> Scale:
        for bins in (6, 5, 4, 3, 2, 1):
            scale = _logarithmic(values, bins) if log else _linear(values, bins, from_zero)
            widest = max(text_width(label, "xtick.labelsize") for label in scale.labels)
            if len(scale.ticks) * (widest + 0.8 * em()) <= width + widest:
                break
        return scale

    return [fitted(values) for values in groups] * (len(panels) // len(groups))


def _linear(values: Array, bins: int, from_zero: bool = False) -> Scale:
    values = values[np.isfinite(values)]
    low, high = (values.min(), values.max()) if len(values) else (0, 1)
    span = high - (0 if from_zero else low)
    margin = MARGIN * (span if span > 1e-9 * abs(high) else 10 * (abs(high) or 1) ** 0.5)
    limits = (0.0 if from_zero else float(low - margin), float(high + margin))
    ticks = np.array(MaxNLocator(bins, steps=[1, 2, 2.5, 5, 10]).tick_values(*limits))
    ticks = ticks[(limits[0] <= ticks) & (ticks <= limits[1])]
    return _labelled(limits, np.where(np.abs(ticks) < 1e-9 * margin, 0, ticks))


def _logarithmic(values: Array, bins: int) -> Scale:
    values = values[values > 0]
    low, high = np.log10([values.min(), values.max()] if len(values) else [1, 10])
    margin = max(MARGIN * (high - low), (0.5 - (high - low)) / 2)
    limits = (float(10 ** (low - margin)), float(10 ** (high + margin)))
    powers = 10.0 ** np.arange(math.floor(low) - 1, math.ceil(high) + 1)
    ticks = np.outer(powers, [1] if high - low > 2 else [1, 3] if high - low > 1 else [1, 2, 5])
    ticks = ticks[(limits[0] <= ticks) & (ticks <= limits[1])]
    return _labelled(limits, ticks[:: math.ceil(len(ticks) / (bins + 1))], is_log=True)


def _labelled(limits: tuple[float, float], ticks: Array, is_log: bool = False) -> Scale:
    is_large = np.abs(ticks).max() >= (1_000 if is_log else 10_000)
    spell = EngFormatter(sep="", usetex=False, useMathText=False) if is_large else "{:g}".format
    labels = tuple(spell(tick).replace("-", "\N{MINUS SIGN}") for tick in ticks)
    return Scale(limits, tuple(ticks), labels, is_log)


def _set_scales(axes: Axes, x: Scale, y: Scale, x_ticks: bool) -> None:
    if x.is_log:
        axes.set_xscale("log")
    axes.xaxis.set_visible(x_ticks)
    for axis, scale in [(axes.yaxis, y)] + [(axes.xaxis, x)] * x_ticks:
        axis.set_ticks(scale.ticks, scale.labels)
        axis.set_minor_locator(NullLocator())
    axes.set(xlim=x.limits, ylim=y.limits)


@lru_cache(10_000)
def _line_width(line: str, font: FontProperties) -> float:
    return float(text_to_path.get_text_width_height_descent(line, font, False)[0]) * POINT
