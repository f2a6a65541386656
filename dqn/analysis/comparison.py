"""Human-normalised results across games, for the variants of one protocol."""

import itertools
from dataclasses import dataclass
from functools import partial

import numpy as np

from dqn.analysis.statistics import AGGREGATES, Estimate, estimate, improvement, profile
from dqn.analysis.study import Flag, Study
from dqn.analysis.variants import Variant
from dqn.envs.human_scores import human_normalized, reference_scores
from dqn.types import Array

THRESHOLDS = 101
MOST_VARIANTS_PAIRED = 6  # with more, each is compared only with the best


@dataclass(frozen=True)
class Comparison:
    protocol: str
    games: list[str]
    aggregates: dict[Variant, dict[str, Estimate]]
    thresholds: Array
    profiles: dict[Variant, Estimate]
    improvements: dict[tuple[Variant, Variant], Estimate]


def compare(study: Study, protocol: str, score: str) -> Comparison | None:
    """Compares the variants on the games that they all have, and adds flags to `study`.

    `score` names a property of `Result`.
    """
    found = _normalized(study, protocol, score)
    every = sorted({game for games in found.values() for game in games})
    games = [game for game in every if all(game in played for played in found.values())]
    for game in sorted(set(every) - set(games)):
        lacking = "; ".join(variant.name for variant in found if game not in found[variant])
        meaning = f"Left out of the results across games, as it has no score for {lacking}."
        study.flags.append(Flag("missing", game, meaning))
    if not games:
        return None
    scores = {variant: [by_game[game] for game in games] for variant, by_game in found.items()}
    if single := [v.name for v in scores if any(len(seeds) == 1 for seeds in scores[v])]:
        meaning = (
            "A game with one seed adds nothing to an interval, so these are too narrow or absent."
        )
        study.flags.append(Flag("one seed", "; ".join(single), meaning))

    aggregates = {
        variant: {name: estimate(statistic, per_game) for name, statistic in AGGREGATES.items()}
        for variant, per_game in scores.items()
    }
    values = np.concatenate([seeds for per_game in scores.values() for seeds in per_game])
    low, high = min(0, values.min()), max(np.percentile(values, 95), values.min() + 0.01)
    margin = 0.05 * (high - low)
    thresholds = np.linspace(low - margin, high + margin, THRESHOLDS)
    above = partial(profile, thresholds=thresholds)
    ranked = sorted(scores, key=lambda variant: -float(aggregates[variant]["IQM"].value))
    pairs = list(itertools.combinations(ranked, 2))
    if len(ranked) > MOST_VARIANTS_PAIRED:
        pairs = pairs[: len(ranked) - 1]
    return Comparison(
        protocol,
        games,
        aggregates,
        thresholds,
        {variant: estimate(above, per_game) for variant, per_game in scores.items()},
        {(a, b): estimate(improvement, scores[a], scores[b]) for a, b in pairs},
    )


def _normalized(study: Study, protocol: str, score: str) -> dict[Variant, dict[str, Array]]:
    found: dict[Variant, dict[str, Array]] = {variant: {} for variant in study.variants}
    for cell in study.cells:
        if cell.variant.protocol != protocol or cell.game not in reference_scores():
            continue
        values = []
        for result in cell.counted:
            if (value := getattr(result, score)) is None:
                meaning = (
                    f"Left out of the results across games: no {score.replace('_', ' ')} score."
                )
                study.flags.append(Flag("no score", result.run.name, meaning))
            else:
                values.append(human_normalized(cell.game, value))
        if values:
            found[cell.variant][cell.game] = np.array(values)
    return {variant: games for variant, games in found.items() if games}
