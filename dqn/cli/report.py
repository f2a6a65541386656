"""`dqn report` turns runs into figures, tables and one page."""

import gc
from collections.abc import Sequence

from dqn.analysis.report import write_report
from dqn.cli.hydra_app import run_command
from dqn.config.spelling import quote_names
from dqn.settings import ReportSettings

# Figures are made of a great many small objects. At Python's default, the garbage collector walks
# them so often that it takes a sixth of a large report's time.
OBJECTS_BETWEEN_COLLECTIONS = 100_000


def run(arguments: Sequence[str], started: float) -> None:
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    run_command("report", ReportSettings, write_report, [*map(quote_names, arguments)])
