"""Sorts runs into cells of one game and one variant, and flags what must not be averaged."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dqn.analysis.results import Result
from dqn.analysis.variants import Variant, find_variants
from dqn.envs.human_scores import reference_scores
from dqn.errors import DamagedFileError, DqnError, explain
from dqn.runs.discovery import StoredRun
from dqn.runs.episodes import read_episodes
from dqn.settings.identity import decides_learning, describe


class Flag(NamedTuple):
    kind: str
    where: str
    meaning: str


@dataclass
class Cell:
    game: str
    variant: Variant
    counted: list[Result] = field(default_factory=list)  # one for each seed
    left_out: list[Result] = field(default_factory=list)

    @property
    def name(self) -> str:
        return f"{self.game}, {self.variant.name}"

    @property
    def budget(self) -> str | None:
        return str(self.counted[0].budget) if self.counted else None


@dataclass
class Study:
    cells: list[Cell]
    flags: list[Flag]

    @property
    def games(self) -> list[str]:
        return sorted({cell.game for cell in self.cells})

    @property
    def variants(self) -> list[Variant]:
        return sorted({cell.variant for cell in self.cells}, key=lambda v: _natural(v.name))

    @property
    def protocols(self) -> list[str]:
        return list(dict.fromkeys(variant.protocol for variant in self.variants))


def build_study(runs: Sequence[StoredRun]) -> Study:
    flags, results = [], []
    for run in runs:
        try:
            results.append(_load(run))
        except (DqnError, OSError) as error:
            flags.append(Flag("unreadable", run.name, f"Left out. {explain(error)}"))
    if not results:
        raise DqnError("\n".join(["No run can be read.", *(flag.meaning for flag in flags[:5])]))

    members = defaultdict(list)
    for result, variant in zip(results, find_variants([r.settings for r in results]), strict=True):
        members[result.settings.env.id, variant].append(result)
    order = sorted(members, key=lambda key: (key[0], _natural(key[1].name)))
    study = Study([Cell(*key) for key in order], flags)
    for cell in study.cells:
        study.flags += _fill(cell, members[cell.game, cell.variant])
    study.flags += [*_missing(study), *_mixtures(study)]
    return study


def _load(run: StoredRun) -> Result:
    if run.settings is None or run.state == "unreadable":
        raise DamagedFileError(run.error)
    finished, path = run.state == "finished", run.folder.episodes
    if not (finished or path.exists()):
        return Result(run, run.settings)
    episodes = read_episodes(path, still_written=not finished)
    if finished and len(episodes) != run.summary.get("games", len(episodes)):
        raise DamagedFileError(
            f"{path} has {len(episodes)} episodes, and the run logged {run.summary['games']}. "
            "Restore the file."
        )
    return Result(run, run.settings, episodes)


def _fill(cell: Cell, results: list[Result]) -> Iterator[Flag]:
    """Counts each seed once, if it ran to the end of the cell's most common budget."""
    finished = [result for result in results if result.run.state == "finished"]
    # If the time limit stopped only some seeds, those that reached total_steps set the budget.
    reached = {result.budget.steps for result in finished}
    finished = [
        r
        for r in finished
        if r.budget.steps < math.inf or r.settings.runner.total_steps not in reached
    ]
    budgets = Counter(budget for budget, _ in {(r.budget, r.settings.seed) for r in finished})
    usual = max(budgets, key=lambda budget: (budgets[budget], budget), default=None)
    seeds: dict[int, Result] = {}
    for result in sorted(results, key=lambda r: (r.settings.seed, -r.run.steps, r.run.name)):
        run, flag = result.run, None
        if run.state == "failed":
            flag = "failed", f"at step {run.steps:,}: {run.error}"
        elif run.state != "finished":
            flag = "short", f"{run.state} at step {run.steps:,} of {result.budget}."
        elif usual and result.budget != usual:
            others = max(other.run.steps for other in finished if other.budget == usual)
            kind = "short" if run.steps < others else "long"
            flag = kind, f"it ran for {result.budget}, and the other seeds for {usual}."
        elif twin := seeds.get(result.settings.seed):
            flag = "duplicate", f"it has the settings and seed of {twin.run.name}."
        else:
            seeds[result.settings.seed] = result
        if flag:
            cell.left_out.append(result)
            yield Flag(flag[0], run.name, f"Left out: {flag[1]}")
    cell.counted = list(seeds.values())

    steps = [result.run.steps for result in cell.counted]
    if len(set(steps)) > 1:
        yield Flag("timed", cell.name, f"Seeds ran for {min(steps):,} to {max(steps):,} steps.")
    for run in (result.run for result in results if result.run.edits):
        meaning = f"Shown as it was trained, though config.yaml changes {describe(run.edits)}."
        yield Flag("edited", run.name, meaning)
    for result in cell.counted:
        if result.run.summary.get("updates") == 0:
            yield Flag("no updates", result.run.name, "Counted, though it never learned.")
        restarts = result.run.summary.get("provenance", {}).get("restarts", [])
        if keys := sorted({k for one in restarts for k in one["changed"] if decides_learning(k)}):
            meaning = f"Counted under its last settings, though a resume changed {', '.join(keys)}."
            yield Flag("changed", result.run.name, meaning)


def _missing(study: Study) -> Iterator[Flag]:
    for protocol in study.protocols:
        cells = {(c.game, c.variant): c for c in study.cells if c.variant.protocol == protocol}
        seeds = {key: {r.settings.seed for r in c.counted + c.left_out} for key, c in cells.items()}
        every = set().union(*seeds.values())
        for game in sorted({game for game, _ in cells}):
            for variant in (v for v in study.variants if v.protocol == protocol):
                if absent := sorted(every - seeds.get((game, variant), set())):
                    listed = ", ".join(map(str, absent))
                    yield Flag("missing", f"{game}, {variant.name}", f"No run with seed {listed}.")


def _mixtures(study: Study) -> Iterator[Flag]:
    if len(study.protocols) > 1:
        for number, protocol in enumerate(study.protocols, 1):
            names = "; ".join(v.name for v in study.variants if v.protocol == protocol)
            meaning = f"Protocol {number} is never pooled or ranked with another: {protocol}."
            yield Flag("mixed protocols", names, meaning)
    by_budget = defaultdict(list)
    for cell in study.cells:
        if cell.counted:
            by_budget[cell.counted[0].budget].append(cell.name)
    if len(by_budget) > 1:
        for budget, cells in sorted(by_budget.items()):
            where = "; ".join(cells[:4]) + (f"; and {len(cells) - 4} more" if cells[4:] else "")
            yield Flag("mixed budgets", where, f"These final scores are after {budget}.")
    for game in study.games:
        if game not in reference_scores():
            yield Flag("no human score", game, "Left out of the results across games.")


def _natural(name: str) -> list[str | int]:
    """Returns a sort key that puts n_step=3 before n_step=10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split("([0-9]+)", name))]
