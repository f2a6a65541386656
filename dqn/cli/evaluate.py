"""`dqn evaluate` scores a run folder or a policy file."""

from collections.abc import Sequence

from dqn.cli.hydra_app import run_command
from dqn.settings import EvaluateSettings


def run(arguments: Sequence[str], started: float) -> None:
    run_command("evaluate", EvaluateSettings, job, arguments)


def job(settings: EvaluateSettings) -> float:
    from dqn.evaluation.command import evaluate

    mean: float = evaluate(settings)["mean"]
    return mean
