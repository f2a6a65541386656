"""Reads the logged metrics that a report is asked to plot."""

from collections.abc import Sequence

import numpy as np

from dqn.analysis.cells import Flag, Study
from dqn.analysis.curves import Logged
from dqn.analysis.results import Result
from dqn.errors import ConfigError, DqnError, explain, suggest
from dqn.runs.metrics_table import read_metrics
from dqn.types import Array

BY_ITERATION = ("Train/", "Eval/")


def read_logged(study: Study, names: Sequence[str]) -> dict[str, Logged]:
    found: dict[str, dict[Result, tuple[Array, Array]]] = {name: {} for name in names}
    readable, errors = [], []
    for result in study.results:
        try:
            rows = read_metrics(result.run.folder, names)
        except (DqnError, OSError) as error:
            errors.append(explain(error))
            continue
        readable.append(result)
        for name in names:
            own = rows[(rows["name"] == name) & np.isfinite(rows["value"])]
            if len(own := own[own["step"].argsort(kind="stable")]):
                found[name][result] = _steps(result, name, own["step"]), own["value"]
    if not readable:
        raise DqnError(f"plot={','.join(names)} cannot be plotted. {errors[0]}")
    for name, runs in found.items():
        if not runs:
            known = np.unique(read_metrics(readable[0].run.folder)["name"]).tolist()
            raise ConfigError(
                f"plot={name}: no run has logged that.{suggest(name, known)} "
                f"{readable[0].run.name} has {', '.join(known)}."
            )
        for cell in study.cells:
            if lacking := [str(r.settings.seed) for r in cell.counted if r not in runs]:
                meaning = f"The curve of {name} lacks seed {', '.join(lacking)}."
                study.flags.append(Flag("no metric", cell.name, meaning))
    return {**found}


def _steps(result: Result, name: str, logged: Array) -> Array:
    if not name.startswith(BY_ITERATION):
        return logged
    ends = (logged + 1) * result.settings.runner.iteration_steps
    return np.asarray(ends.clip(max=result.run.steps) if result.run.steps else ends)
