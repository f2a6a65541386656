"""Builds the tables for a paper, which have a column for each variant."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from dqn.analysis import tables
from dqn.analysis.cells import BaselineCell, Cell, Study, rounded
from dqn.analysis.comparison import Comparison
from dqn.analysis.formats import Bold, Heading, Span, Table, score_text
from dqn.analysis.results import phase_of
from dqn.analysis.variants import Variant, differing_keys, show
from dqn.settings import Settings
from dqn.settings.identity import learning_settings
from dqn.settings.keys import idle_keys

ABSENT = "\N{EN DASH}"
LOWER_IS_BETTER = ("Optimality gap",)
BUDGET = "budget"
WHOLE = "Published up to"
VARIES = "varies"


def scores(study: Study, kinds: Sequence[str]) -> Table:
    """A block of rows for each kind of score, with a row for each game."""
    cells = {(cell.game, cell.variant): cell for cell in study.cells}
    rows: list[Sequence[str]] = [["Game", *(variant.name for variant in study.variants)]]
    for kind in kinds:
        phase = phase_of(kind)
        rows.append([Heading(tables.title_of(kind))])
        having = {key: cell for key, cell in cells.items() if cell.scores(kind)}
        vary = any(
            _budgets(c for c in having.values() if c.variant is v) == VARIES for v in study.variants
        )
        for game in study.games:
            found = {v: having[game, v] for v in study.variants if (game, v) in having}
            means = {
                variant: float(
                    score_text(fmean(one.mean for one in cell.scores(kind))).replace(",", "")
                )
                for variant, cell in found.items()
                if cell.is_at_budget(phase)
            }
            texts = {variant: tables.score_shown(cell, kind) for variant, cell in found.items()}
            terms = _terms(study, found.values(), phase)
            rows.append([study.title(game), *_marked(study.variants, texts, means, terms)])
            if vary and any(variant.is_baseline for variant in found):
                rows.append(
                    ["", *(_budgets([found[v]]) if v in found else "" for v in study.variants)]
                )
        rows += _counts(study, study.variants, [*having.values()], kind)
    return Table(
        rows,
        f"{tables.scores_note(study)} Bold is the best of a row under one protocol and budget.",
    )


def aggregates(study: Study, comparisons: Sequence[Comparison]) -> Table:
    variants = [v for v in study.variants if any(v in one.aggregates for one in comparisons)]
    rows: list[Sequence[str]] = [["Statistic", *(variant.name for variant in variants)]]
    for one in comparisons:
        phase, first = phase_of(one.score), next(iter(one.aggregates))
        games = f"{len(one.games)} game" + "s" * (len(one.games) > 1)
        heading = [tables.title_of(one.score), games, tables.protocol_note(study, first, phase)]
        rows.append([Heading(", ".join(filter(None, heading)))])
        found = {variant: tables.statistics_of(one, variant) for variant in one.aggregates}
        cells = [c for c in study.cells if c.variant in found and c.game in one.games]
        terms = _terms(study, cells, phase)
        for name in found[first]:
            sign = -1 if name in LOWER_IS_BETTER else 1
            values = {v: sign * round(float(found[v][name].value), 3) for v in found}
            parts = {v: tables.estimate_parts(found[v][name]) for v in found}
            rows.append([name, *_marked(variants, {v: parts[v][0] for v in parts}, values, terms)])
            intervals = [parts[v][1].replace(" to", ",") if v in parts else "" for v in variants]
            rows += [["", *intervals]] * any(intervals)
        if study.has_mixed_budgets or any(variant.is_baseline for variant in found):
            rows += [
                row
                for row in _counts(study, variants, cells, one.score)
                if row[0] in (BUDGET.title(), WHOLE)
            ]
    note = "Human-normalised scores with 95% stratified bootstrap intervals. Bold is the best."
    caveats = [f"{flag.where}: {flag.meaning}" for flag in study.flags if flag.kind == "estimate"]
    meanings = [f"{term} is {meaning}" for term, meaning in tables.TERMS.items()]
    return Table(rows, " ".join([note, *meanings, tables.describe_sources(study), *caveats]))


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


def _terms(study: Study, cells: Iterable[Cell], phase: str) -> dict[Variant, tuple[object, ...]]:
    """Each variant's protocol and budgets. Only those on the same terms are rivals."""
    terms: dict[Variant, tuple[object, ...]] = {}
    for cell in cells:
        earlier = terms.get(cell.variant, (cell.variant.protocol_of(phase),))
        terms[cell.variant] = (*earlier, study.budget_of(cell))
    return terms


def _marked(
    variants: Sequence[Variant],
    texts: Mapping[Variant, str],
    values: Mapping[Variant, float],
    terms: Mapping[Variant, object],
) -> list[str]:
    """Marks the highest of those on the same terms, with its ties, if it has a rival."""
    rivals = defaultdict(list)
    for variant, value in values.items():
        rivals[terms[variant]].append(value)
    best = {
        variant
        for variant, value in values.items()
        if len(group := rivals[terms[variant]]) > 1 and value == max(group)
    }
    return [Bold(texts[v]) if v in best else texts.get(v, ABSENT) for v in variants]


def _counts(
    study: Study, variants: Sequence[Variant], cells: Sequence[Cell], kind: str
) -> list[list[str]]:
    """The rows that say what stands behind each column."""

    def facts(own: Sequence[Cell]) -> dict[str, str]:
        return {
            "Seeds": tables.range_shown(len(cell.scores(kind)) for cell in own),
            "Runs that failed": str(
                sum(r.run.state == "failed" for c in own for r in c.results) or ""
            ),
            "Episodes per seed": tables.episodes_shown(s for c in own for s in c.scores(kind)),
            "Budget": _budgets(own),
            WHOLE: _whole_runs(own),
            "Protocol": tables.protocol_note(study, own[0].variant, phase_of(kind)),
        }

    by_variant = [[cell for cell in cells if cell.variant is v] for v in variants]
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
    return VARIES if len(budgets) > 1 else "".join(budgets)


def _frames(count: float) -> str:
    return f"{rounded(count)} frames"


def _whole_runs(cells: Iterable[Cell]) -> str:
    """How far a baseline's curves go on, past the budget at which it is read."""
    own = [cell for cell in cells if isinstance(cell, BaselineCell)]
    ends = {f"{rounded(c.whole_run, c.unit)} {c.unit}" for c in own if c.whole_run}
    return VARIES if len(ends) > 1 else "".join(ends)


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
