"""`dqn play` shows a policy playing live, in a browser."""

from collections.abc import Sequence

from dqn.cli.hydra_app import run_command
from dqn.settings import PlaySettings


def run(arguments: Sequence[str], started: float) -> None:
    run_command("play", PlaySettings, job, arguments)


def job(settings: PlaySettings) -> None:
    from dqn.evaluation.play.command import play

    play(settings)
