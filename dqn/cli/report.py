"""`dqn report` turns runs into figures, tables and one page."""

from collections.abc import Sequence

from dqn.analysis.report import write_report
from dqn.cli.hydra_app import run_command
from dqn.config.spelling import quote_names
from dqn.settings import ReportSettings


def run(arguments: Sequence[str], started: float) -> None:
    run_command("report", ReportSettings, write_report, [*map(quote_names, arguments)])
