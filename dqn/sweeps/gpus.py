"""Makes the GPUs that a cluster's launcher asks for follow `device`."""

import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any

from dqn.settings import Settings, flatten
from dqn.sweeps.engine import Engine

GPU_KEYS = {"ray": "ray.remote.num_gpus", "submitit": "gpus_per_node"}
logger = logging.getLogger(__name__)


def gpu_overrides(
    jobs: Sequence[Settings], engine: Engine, launcher: Mapping[str, Any]
) -> list[str]:
    """Returns the override that gives each job a GPU, if one is due and the user chose none.

    A scheduler hides the GPUs that a job did not ask for, so this warns where that may surprise.
    """
    wanted = {job.device for job in jobs} - {"cpu", "mps"}
    if engine.kind not in GPU_KEYS or not wanted:
        return []
    key = f"hydra.launcher.{GPU_KEYS[engine.kind]}"
    if (requested := _requests_gpus(engine, flatten(dict(launcher)))) is None:
        if wanted & {"cuda", "cuda:0"}:
            logger.info("Each job asks for one GPU, as device=cuda. To change that, set %s.", key)
            return [f"++{key}=1"]
        logger.warning(
            "The jobs ask for no GPU, so device=%s may find none%s. For one GPU each, use "
            "device=cuda, or add %s=1. If the CPU is what you want, use device=cpu.",
            min(wanted),
            " and train on the CPU" * ("auto" in wanted),
            key,
        )
    elif not requested and wanted != {"auto"}:
        logger.warning(
            "device=%s, but the jobs ask for no GPU, and fail if the cluster then hides its GPUs. "
            "For one GPU each, use %s=1.",
            max(wanted),
            key,
        )
    return []


def _requests_gpus(engine: Engine, launcher: Mapping[str, Any]) -> bool | None:
    """Says whether the user's settings ask for GPUs, or returns None if they say nothing."""
    if engine.kind == "ray":
        amounts = [launcher.get(GPU_KEYS["ray"])]
    else:
        # Slurm has many spellings, in the launcher's keys, its additional_parameters and the shell.
        options = {key.rpartition(".")[2]: v for key, v in launcher.items() if v is not None} | {
            name.removeprefix("SBATCH_").lower(): value
            for name, value in os.environ.items()
            if name.startswith("SBATCH_")
        }
        amounts = [
            value
            for name, value in options.items()
            if name.startswith("gpus") or (name.startswith(("gres", "tres")) and _has_gpu(value))
        ]
    given = [amount for amount in amounts if amount is not None]
    return any(amount not in (0, "0") for amount in given) if given else None


def _has_gpu(resources: object) -> bool:
    """`shard` and `mps` are Slurm's names for parts of a GPU."""
    return any(kind in str(resources) for kind in ("gpu", "shard", "mps"))
