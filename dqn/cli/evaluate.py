"""`dqn evaluate` scores a policy file, a run, or every run under a folder."""

from collections.abc import Sequence

from dqn.cli.hydra_app import run_command
from dqn.settings import EvaluateSettings
from dqn.support.imports import loading_torch

OVERRIDES = ("preprocessing.", "env.")


def run(arguments: Sequence[str], started: float) -> None:
    # These keys are known only to the stored policy, so Hydra has to be told that they are new.
    added = [f"++{word}" if word.startswith(OVERRIDES) else word for word in arguments]
    run_command("evaluate", EvaluateSettings, job, added)


def job(settings: EvaluateSettings) -> float | None:
    """Returns the mean score, if one policy was scored."""
    with loading_torch():
        from dqn.evaluation.command import evaluate

    return evaluate(settings).get("mean")
