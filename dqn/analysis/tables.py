"""Builds the report's tables, as rows under their headings."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

from dqn.analysis.comparison import Comparison
from dqn.analysis.formats import Rows
from dqn.analysis.statistics import AGGREGATES, Estimate
from dqn.analysis.study import Cell, Study
from dqn.analysis.variants import Variant, differing_keys, show

SCORES = ("final_evaluation", "best_evaluation", "final_training")
SCORES_NOTE = (
    "Raw scores, as the mean and standard deviation over seeds. Final evaluation is a run's last. "
    "Best evaluation is the highest of many noisy ones, and so too high. Final training is the "
    "mean of the episodes that ended in a run's last tenth, or of one per env if that is more."
)


def scores_shown(study: Study) -> Rows:
    def shown(cell: Cell, score: str) -> str:
        mean, spread, count = _over_seeds(cell, score)
        if mean is None:
            return "none"
        text = f"{mean:,.1f}" + ("" if spread is None else f" ± {spread:,.1f}")
        return text + ("" if count == len(cell.counted) else f" ({count} of the seeds)")

    def seeds(cell: Cell) -> str:
        return f"{len(cell.counted)}" + f" ({len(cell.left_out)} left out)" * bool(cell.left_out)

    def variant(cell: Cell) -> str:
        number = study.protocols.index(cell.variant.protocol) + 1 if mixed else 0
        notes = [f"protocol {number}"] * mixed + [cell.budget] * (len(budgets) > 1)
        return cell.variant.name + "".join(f" ({note})" for note in notes if note)

    mixed, budgets = len(study.protocols) > 1, {cell.budget for cell in study.cells} - {None}
    headings = ["Game", "Variant", "Seeds", *(s.replace("_", " ").capitalize() for s in SCORES)]
    return [headings] + [
        [cell.game, variant(cell), seeds(cell), *(shown(cell, score) for score in SCORES)]
        for cell in study.cells
    ]


def scores(study: Study) -> Rows:
    headings = ["game", "variant", "protocol", "budget", "seeds", "left_out"]
    headings += [f"{score}_{part}" for score in SCORES for part in ("mean", "std", "seeds")]
    return [headings] + [
        [
            *(cell.game, cell.variant.name, cell.variant.protocol),
            cell.budget,
            *(len(cell.counted), len(cell.left_out)),
            *(part for score in SCORES for part in _over_seeds(cell, score)),
        ]
        for cell in study.cells
    ]


def runs(study: Study) -> Rows:
    return [["run", "game", "variant", "seed", "state", "counted", "steps", *SCORES]] + [
        [
            *(result.run.name, cell.game, cell.variant.name, result.settings.seed),
            *(result.run.state, "yes" if result in cell.counted else "no", result.run.steps),
            *(getattr(result, score) for score in SCORES),
        ]
        for cell in study.cells
        for result in cell.counted + cell.left_out
    ]


def settings(study: Study) -> Rows:
    variants = study.variants
    return [["Setting", *(variant.name for variant in variants)]] + [
        [key, *(show(variant.settings.get(key)) for variant in variants)]
        for key in differing_keys(variant.settings for variant in variants)
    ]


def aggregates_shown(comparison: Comparison) -> Rows:
    def shown(estimate: Estimate) -> str:
        value, low, high = _plain(estimate)
        return f"{value:.3f}" + ("" if low is None else f" ({low:.3f} to {high:.3f})")

    return [["Variant", *AGGREGATES]] + [
        [variant.name, *map(shown, estimates.values())]
        for variant, estimates in comparison.aggregates.items()
    ]


def aggregates(study: Study, comparisons: Sequence[Comparison], score: str) -> Rows:
    def context(one: Comparison, *variants: Variant) -> list[object]:
        cells = [c for c in study.cells if c.variant in variants and c.game in one.games]
        budgets = "; ".join(sorted({str(cell.budget) for cell in cells}))
        return [score, len(one.games), budgets, one.protocol]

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
        for variant, estimates in one.aggregates.items():
            rows += [
                [variant.name, name, None, *_plain(estimates[name]), *context(one, variant)]
                for name in estimates
            ]
        for (first, second), chance in one.improvements.items():
            name = "Probability of improvement"
            rows.append(
                [first.name, name, second.name, *_plain(chance), *context(one, first, second)]
            )
    return rows


def _over_seeds(cell: Cell, score: str) -> tuple[float | None, float | None, int]:
    values = [value for result in cell.counted if (value := getattr(result, score)) is not None]
    return fmean(values) if values else None, stdev(values) if values[1:] else None, len(values)


def _plain(estimate: Estimate) -> list[float | None]:
    return [None if math.isnan(part) else float(part) for part in estimate]
