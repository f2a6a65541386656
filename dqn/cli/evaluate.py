"""`dqn evaluate`."""

from collections.abc import Sequence

from omegaconf import DictConfig

from dqn.cli.hydra_app import flags_first, run_app
from dqn.config.groups import plain
from dqn.settings import EvaluateSettings
from dqn.validation import parse


def run(arguments: Sequence[str], started: float) -> None:
    flags, overrides = flags_first(arguments)
    run_app(job, "evaluate", EvaluateSettings, [*overrides, *flags])


def job(config: DictConfig) -> float:
    settings = parse(EvaluateSettings, plain(config))
    from dqn.scoring import evaluate

    mean: float = evaluate(settings)["mean"]
    return mean
