"""`dqn status` shows how each run in a folder stands."""

from collections.abc import Sequence

from dqn.analysis.status import print_status
from dqn.cli.hydra_app import run_command
from dqn.settings import StatusSettings


def run(arguments: Sequence[str], started: float) -> None:
    run_command("status", StatusSettings, print_status, arguments)
