"""Builds the tables for a paper, which have a column for each variant."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from dqn.analysis import tables
from dqn.analysis.cells import BaselineCell, Cell, Study
from dqn.analysis.comparison import Comparison
from dqn.analysis.formats import Bold, Heading, Span, Table
from dqn.analysis.results import phase_of
from dqn.analysis.variants import Variant, differing_keys, show
from dqn.settings import Settings
from dqn.settings.identity import learning_settings
from dqn.settings.keys import idle_keys

ABSENT = "\N{EN DASH}"
LOWER_IS_BETTER = ("Optimality gap",)
BUDGET = "budget"


def scores(study: Study, kinds: Sequence[str]) -> Table:
    """A block of rows for each kind of score, with a row for each game."""
    cells = {(cell.game, cell.variant): cell for cell in study.cells}
    rows: list[Sequence[str]] = [["Game", *(variant.name for variant in study.variants)]]
    for kind in kinds:
        phase = phase_of(kind)
        rows.append([Heading(tables.title_of(kind))])
        having = {key: cell for key, cell in cells.items() if cell.scores(kind)}
        for game in study.games:
            found = {v: having[game, v] for v in study.variants if (game, v) in having}
            means = {
                variant: round(fmean(score.mean for score in cell.scores(kind)), 1)
                for variant, cell in found.items()
                if cell.is_at_budget(phase)
            }
            texts = {variant: tables.score_shown(cell, kind) for variant, cell in found.items()}
            rows.append([study.title(game), *_marked(study.variants, texts, means, phase)])
        rows += _counts(study, [*having.values()], kind)
    return Table(rows, f"{tables.scores_note(study)} Bold is the best of a row under one protocol.")


def aggregates(study: Study, comparisons: Sequence[Comparison]) -> Table:
    variants = [v for v in study.variants if any(v in one.aggregates for one in comparisons)]
    rows: list[Sequence[str]] = [["Statistic", *(variant.name for variant in variants)]]
    for one in comparisons:
        phase, first = phase_of(one.score), next(iter(one.aggregates))
        games = f"{len(one.games)} game" + "s" * (len(one.games) > 1)
        heading = [tables.title_of(one.score), games, tables.protocol_note(study, first, phase)]
        rows.append([Heading(", ".join(filter(None, heading)))])
        found = {variant: tables.statistics_of(one, variant) for variant in one.aggregates}
        for name in found[first]:
            sign = -1 if name in LOWER_IS_BETTER else 1
            values = {v: sign * round(float(found[v][name].value), 3) for v in found}
            parts = {v: tables.estimate_parts(found[v][name]) for v in found}
            rows.append([name, *_marked(variants, {v: parts[v][0] for v in parts}, values, phase)])
            intervals = [parts[v][1].replace(" to", ",") if v in parts else "" for v in variants]
            rows += [["", *intervals]] * any(intervals)
    note = "Human-normalised scores with 95% stratified bootstrap intervals. Bold is the best."
    caveats = [f"{flag.where}: {flag.meaning}" for flag in study.flags if flag.kind == "estimate"]
    return Table(rows, " ".join([note, tables.describe_sources(study), *caveats]))


def hyperparameters(study: Study) -> Table:
    """First what differs between the variants, then what they share and have switched on."""
    variants = [variant for variant in study.variants if not variant.is_baseline]
    every = [_in_effect(v, [cell for cell in study.cells if cell.variant is v]) for v in variants]
    stored = differing_keys(variant.settings for variant in variants)
    # What tells the variants apart is shown even if it had no effect in any.
    idle = [key for key in stored if not any(key in one for one in every)]
    for variant, settings in zip(variants, every, strict=True):
        settings |= {key: variant.settings[key] for key in idle if key in variant.settings}
    differing = differing_keys(every)
    defaults = learning_settings(Settings())
    shared = {
        key: value
        for key, value in every[0].items()
        if key not in differing and (value or value != defaults.get(key))
    }
    rows: list[Sequence[str]] = [["Setting", *(variant.name for variant in variants)]]
    if differing:
        rows.append([Heading("What differs")])
        rows += [[key, *(_value(one, key) for one in every)] for key in differing]
        rows.append([Heading("What they share")])
    rows += [[key, Span(_value(shared, key))] for key in shared]
    return Table(rows, "Left out are settings with no effect, and those that stay off.")


def _marked(
    variants: Sequence[Variant],
    texts: Mapping[Variant, str],
    values: Mapping[Variant, float],
    phase: str,
) -> list[str]:
    """Marks the highest of those under each protocol, with its ties, if it has a rival."""
    rivals = defaultdict(list)
    for variant, value in values.items():
        rivals[variant.protocol_of(phase)].append(value)
    best = {
        variant
        for variant, value in values.items()
        if len(group := rivals[variant.protocol_of(phase)]) > 1 and value == max(group)
    }
    return [Bold(texts[v]) if v in best else texts.get(v, ABSENT) for v in variants]


def _counts(study: Study, cells: Sequence[Cell], kind: str) -> list[list[str]]:
    """The rows that say what stands behind each column."""

    def facts(own: Sequence[Cell]) -> dict[str, str]:
        return {
            "Seeds": tables.range_shown(len(cell.scores(kind)) for cell in own),
            "Episodes per seed": tables.episodes_shown(s for c in own for s in c.scores(kind)),
            "Budget": _budgets(own),
            "Protocol": tables.protocol_note(study, own[0].variant, phase_of(kind)),
        }

    by_variant = [[cell for cell in cells if cell.variant is v] for v in study.variants]
    columns = [facts(own) if own else {} for own in by_variant]
    names = [name for name in max(columns, key=len) if any(one.get(name) for one in columns)]
    return [[name, *(one.get(name) or ABSENT for one in columns)] for name in names]


def _budgets(cells: Iterable[Cell]) -> str:
    """In frames on Atari, as papers give them."""

    def budget(cell: Cell) -> str | None:
        if isinstance(cell, BaselineCell) and cell.unit == "frames":
            return " and ".join(map(_frames, cell.frames_read))
        result = cell.counted[0] if cell.counted else None
        if result and result.settings.env.is_atari and result.budget.steps < math.inf:
            return _frames(result.budget.steps * result.frames_per_step)
        return cell.budget

    budgets = {text for text in map(budget, cells) if text}
    return "varies" if len(budgets) > 1 else "".join(budgets)


def _frames(count: float) -> str:
    if count >= 1e6 and count % 1e4 == 0:
        return f"{count / 1e6:g}M frames"
    return (
        f"{count / 1e3:g}k frames" if count < 1e6 and count % 1e3 == 0 else f"{count:,.0f} frames"
    )


def _in_effect(variant: Variant, cells: Sequence[Cell]) -> dict[str, Any]:
    run = cells[0].results[0].settings
    unused = [*idle_keys(run, is_image=run.env.is_atari)]
    if run.agent.network.head_has_own_loss:
        unused.append("agent.loss")
    if run.agent.rewards.shaping.potential is None:
        unused.append("agent.rewards.shaping")
    idle = tuple(f"{key}." for key in unused)
    settings = {k: v for k, v in variant.settings.items() if not f"{k}.".startswith(idle)}
    return {BUDGET: _budgets(cells) or None} | settings


def _value(settings: Mapping[str, Any], key: str) -> str:
    if key not in settings:
        return ABSENT
    return f"{value:,}" if type(value := settings[key]) is int else show(value)
