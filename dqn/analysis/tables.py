"""Builds the report's tables, as rows under their headings."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, stdev
from typing import SupportsFloat

from dqn.analysis.cells import Cell, Study
from dqn.analysis.comparison import Comparison
from dqn.analysis.curves import Curves
from dqn.analysis.formats import Rows
from dqn.analysis.results import SCORES, Score, phase_of
from dqn.analysis.statistics import AGGREGATES, Estimate
from dqn.analysis.variants import Variant, differing_keys, show

IMPROVEMENT = "Probability of improvement"
NO_SCORE = "none"
OFF_BUDGET = "\u2020"


def scores_note(study: Study) -> str:
    windows = {result.window_frames for result in study.counted}
    lengths = [f"last {w:,.0f} frames, as in the baselines" if w else "last tenth" for w in windows]
    sentences = [
        "Raw scores, as the mean and standard deviation over seeds. Episodes counts those behind "
        "each seed's score.",
        describe_sources(study),
        "Best evaluation is the highest of many noisy ones, and so too high, unless it was "
        "played again by dqn evaluate.",
        f"Final training is the mean of the episodes that ended in a run's "
        f"{' or '.join(sorted(lengths)) or 'last tenth'}, or of one per env if that is more.",
    ]
    if not all(cell.is_at_budget(phase_of(score)) for cell in study.cells for score in SCORES):
        sentences.append(f"{OFF_BUDGET} marks a baseline's score at another budget than ours.")
    return " ".join([*sentences, *study.credits])


def describe_sources(study: Study) -> str:
    """Says which evaluations the tables use."""
    final, best = (
        study.sources[score] if any(result.score(score) for result in study.counted) else "none"
        for score in SCORES[:2]
    )
    if final == best:
        return f"Final and best evaluations: {final}."
    return f"Final evaluations: {final}. Best evaluations: {best}."


def scores_shown(study: Study) -> Rows:
    def seeds(cell: Cell) -> str:
        return f"{cell.seeds}" + f" ({len(cell.left_out)} left out)" * bool(cell.left_out)

    def variant(cell: Cell) -> str:
        notes = [protocol_note(study, cell.variant, "training")]
        if cell.variant.scored_under and study.protocols_of("evaluation")[1:]:
            notes.append(f"evaluation {protocol_note(study, cell.variant, 'evaluation')}")
        notes.append((cell.budget or "") * (len(budgets) > 1))
        return cell.variant.name + "".join(f" ({note})" for note in notes if note)

    budgets = {cell.budget for cell in study.cells if cell.counted}
    headings = [text for score in SCORES for text in (title_of(score), "Episodes")]
    return [["Game", "Variant", "Seeds", *headings]] + [
        [
            *(study.new_names.get(cell.game, cell.game), variant(cell), seeds(cell)),
            *(
                text
                for score in SCORES
                for text in (score_shown(cell, score), episodes_shown(cell.scores(score)))
            ),
        ]
        for cell in study.cells
    ]


def title_of(score: str) -> str:
    return score.replace("_", " ").capitalize()


def protocol_note(study: Study, variant: Variant, phase: str) -> str:
    protocols = study.protocols_of(phase)
    if variant.protocol_of(phase) not in protocols:
        return "another protocol"
    return f"protocol {protocols.index(variant.protocol_of(phase)) + 1}" * (len(protocols) > 1)


def score_shown(cell: Cell, score: str) -> str:
    mean, spread, count = _over_seeds(cell, score)
    if mean is None:
        return NO_SCORE
    text = f"{mean:z,.1f}" + ("" if spread is None else f" ± {spread:,.1f}")
    text += OFF_BUDGET * (not cell.is_at_budget(phase_of(score)))
    return text + ("" if count == cell.seeds else f" ({count} of the seeds)")


def episodes_shown(scores: Iterable[Score]) -> str:
    return range_shown(score.episodes for score in scores if score.episodes)


def range_shown(counts: Iterable[int]) -> str:
    ordered = sorted(counts)
    return " to ".join(f"{count:,}" for count in dict.fromkeys(ordered[:1] + ordered[-1:]))


def estimate_parts(estimate: Estimate) -> tuple[str, str]:
    """Returns the value, and its interval if it has one."""
    value, low, high = _plain(estimate)
    return f"{value:z.3f}", "" if low is None else f"({low:z.3f} to {high:z.3f})"


def scores(study: Study) -> Rows:
    headings = ["game", "variant", "protocol", "budget", "seeds", "left_out"]
    headings += [f"{score}_{part}" for score in SCORES for part in ("mean", "std", "seeds")]
    headings += [*(f"{score}_episodes" for score in SCORES), "evaluation_protocol", "published"]
    return [headings] + [
        [
            *(cell.game, cell.variant.name, cell.variant.protocol),
            cell.budget,
            *(cell.seeds, len(cell.left_out)),
            *(part for score in SCORES for part in _over_seeds(cell, score)),
            *(_fewest_episodes(cell.scores(score)) for score in SCORES),
            cell.variant.protocol_of("evaluation"),
            "yes" if cell.variant.is_baseline else "no",
        ]
        for cell in study.cells
    ]


def runs(study: Study) -> Rows:
    headings = ["run", "game", "variant", "seed", "state", "counted", "steps", *SCORES]
    return [[*headings, *(f"{score}_episodes" for score in SCORES)]] + [
        [
            *(result.run.name, cell.game, cell.variant.name, result.settings.seed),
            *(result.run.state, "yes" if result in cell.counted else "no", result.run.steps),
            *(getattr(result, score) for score in SCORES),
            *(found.episodes if (found := result.score(score)) else None for score in SCORES),
        ]
        for cell in study.cells
        for result in cell.results
    ]


def settings(study: Study) -> Rows:
    variants = [variant for variant in study.variants if not variant.is_baseline]
    return [["Setting", *(variant.name for variant in variants)]] + [
        [key, *(show(variant.settings.get(key)) for variant in variants)]
        for key in differing_keys(variant.settings for variant in variants)
    ]


def aggregates_shown(comparison: Comparison) -> Rows:
    def shown(estimate: Estimate) -> str:
        return " ".join(estimate_parts(estimate)).strip()

    return [["Variant", *AGGREGATES, *comparison.medians]] + [
        [variant.name, *map(shown, statistics_of(comparison, variant).values())]
        for variant in comparison.aggregates
    ]


def statistics_of(comparison: Comparison, variant: Variant) -> dict[str, Estimate]:
    medians = {name: estimates[variant] for name, estimates in comparison.medians.items()}
    return comparison.aggregates[variant] | medians


def aggregates(study: Study, comparisons: Sequence[Comparison], score: str = "") -> Rows:
    def context(one: Comparison, *variants: Variant) -> list[object]:
        cells = [c for c in study.cells if c.variant in variants and c.game in one.games]
        budgets = "; ".join(sorted({str(cell.budget) for cell in cells}))
        return [score or one.score, len(one.games), budgets, one.protocol]

    rows: list[list[object]] = [
        [
            "variant",
            "statistic",
            "against",
            "value",
            "low",
            "high",
            "score",
            "games",
            "budget",
            "protocol",
        ]
    ]
    for one in comparisons:
        for variant in one.aggregates:
            rows += [
                [variant.name, name, None, *_plain(estimate), *context(one, variant)]
                for name, estimate in statistics_of(one, variant).items()
            ]
        for (first, second), chance in one.improvements.items():
            shared = context(one, first, second)
            rows.append([first.name, IMPROVEMENT, second.name, *_plain(chance), *shared])
    return rows


def profiles(comparisons: Mapping[str, Comparison]) -> Rows:
    """`comparisons` are by the name of their figure."""
    return [["figure", "variant", "threshold", "share", "low", "high"]] + [
        [figure, variant.name, *_plain(point)]
        for figure, one in comparisons.items()
        for variant, shares in one.profiles.items()
        for point in zip(one.thresholds, *shares, strict=True)
    ]


def curves(figures: Mapping[str, Curves]) -> Rows:
    headings = ["figure", "game", "variant", "unit", "x", "value", "low", "high", "seeds"]
    return [[*headings, "left_out_run"]] + [
        [name, line.game, line.variant.name, one.units[line.game], *_plain(point), n, line.left_out]
        for name, one in figures.items()
        for line in one.lines
        for n, *point in zip(*(a.tolist() for a in (line.seeds, line.x, *line.y)), strict=True)
    ]


def _over_seeds(cell: Cell, score: str) -> tuple[float | None, float | None, int]:
    values = [one.mean for one in cell.scores(score)]
    return fmean(values) if values else None, stdev(values) if values[1:] else None, len(values)


def _fewest_episodes(scores: Iterable[Score]) -> int | None:
    return min((score.episodes for score in scores if score.episodes), default=None)


def _plain(numbers: Iterable[SupportsFloat]) -> list[float | None]:
    return [None if math.isnan(part) else float(part) for part in numbers]
