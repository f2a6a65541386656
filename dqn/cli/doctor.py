"""`dqn doctor` checks a device's results, and times the options on it."""

from collections.abc import Sequence

from dqn.cli.hydra_app import run_command
from dqn.config.load import load_settings
from dqn.settings import DoctorSettings


def run(arguments: Sequence[str], started: float) -> None:
    # Hydra would take a key named `agent` for the config group.
    arguments = [f"timed_{text}" if text.startswith("agent=") else text for text in arguments]
    run_command("doctor", DoctorSettings, lambda settings: job(settings, started), arguments)


def job(settings: DoctorSettings, started: float) -> None:
    from dqn.inspection.doctor.command import doctor

    doctor(settings, load_settings, started)
