"""`dqn train`."""

import signal
import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from dqn.cli.hydra_app import flags_first, is_sweep, run_app
from dqn.config.load import to_settings
from dqn.errors import explain
from dqn.settings import Settings
from dqn.signals import SAVING
from dqn.terminal import say
from dqn.training.envs import early_envs

ONLY_PRINTING = {"-h", "--help", "--hydra-help", "-c", "--cfg", "-i", "--info", "--version"}


def run(arguments: Sequence[str], started: float) -> None:
    for number in SAVING:  # until there is a run to save, these would kill the process
        signal.signal(number, signal.SIG_IGN)
    flags, overrides = flags_first(arguments)
    with ExitStack() as cleanup:
        if is_sweep(arguments) and not ONLY_PRINTING & {flag.split("=")[0] for flag in flags}:
            from dqn.cli.sweep import prepare_sweep

            overrides += prepare_sweep(flags, overrides, cleanup)
        run_app(partial(job, started=started), "train", Settings, [*overrides, *flags])


def job(config: DictConfig, started: float) -> float | None:
    """Returns the final evaluation score."""
    hydra = HydraConfig.get()
    in_sweep = hydra.mode == RunMode.MULTIRUN
    started = time.monotonic() if in_sweep else started
    try:
        settings = to_settings(config, hydra)
        with early_envs(settings) as envs:
            # Torch takes seconds to import. Neither a mistyped key nor the envs should wait for it.
            from dqn.training.session import train

            score: float | None = train(settings, started, envs).get("eval_score")
    except Exception as error:
        if in_sweep:  # Hydra would say nothing until every other job is done
            say(f"Job {hydra.job.num} failed: {explain(error)}")
        raise
    return score
