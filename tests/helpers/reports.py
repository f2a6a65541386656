"""Making reports, and reading what they write."""

import csv
import json
from pathlib import Path
from unittest import mock

from dqn.analysis.study import build_study
from dqn.runs.discovery import find_runs
from dqn.settings import ReportSettings
from dqn.support.plotting import render

from running import dqn


def report(*arguments, drawn=()):
    """Runs `dqn report`, and returns its figures by name.

    Only the files in `drawn` are rendered, because that takes most of a report's time.
    """
    figures = {}

    def render_some(figure, name):
        figures[Path(name).stem] = figure
        return render(figure, name) if name in drawn else name.encode()

    with (
        mock.patch("dqn.support.plotting.render", render_some),
        mock.patch("dqn.analysis.figures._laid_out", lambda figure: figure),
    ):
        assert dqn("report", "runs=runs", *arguments) == 0
    return figures


def study(**keys):
    return build_study(find_runs("runs")[1], ReportSettings(**keys))


def rows(name, **wanted):
    with Path("runs/report", name).open(encoding="utf-8-sig") as file:
        return [row for row in csv.DictReader(file) if wanted.items() <= row.items()]


def text(name):
    return Path("runs/report", name).read_text()


def dopamine_json(offset=0, iterations=4, seed_after_seed=False):
    """Made-up curves in Dopamine's format. DQN's seed s scores offset + 10 i + s at iteration i.

    Rainbow's scores are 100 higher, and its last seed ends an iteration early.
    """
    records = [
        (seed, {"Iteration": at, "Value": offset + extra + 10.0 * at + seed, "Agent": agent})
        for agent, extra in (("Rainbow", 100), ("DQN", 0))
        for at in range(iterations)
        for seed in range(3)
        if (agent, at, seed) != ("Rainbow", iterations - 1, 2)
    ]
    if seed_after_seed:
        records.sort(key=lambda record: record[0])
    return json.dumps([record for _, record in records], indent=1)
