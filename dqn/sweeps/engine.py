"""Describes how a sweep's jobs are launched, as far as the trainer needs to know."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from dqn.errors import ConfigError
from dqn.support.hardware import usable_cores


@dataclass(frozen=True)
class Engine:
    kind: str  # basic, joblib, submitit, ray or other
    at_once: int | None  # jobs on this machine; None where a scheduler decides
    cores: int | None  # for each job

    @property
    def is_local(self) -> bool:
        return self.at_once is not None

    @classmethod
    def of(cls, launcher: Mapping[str, Any], jobs: int) -> Self:
        """Reads the settings of Hydra's launcher, which gets at most `jobs` jobs at a time."""
        target = launcher["_target_"].lower()
        if target.endswith("basiclauncher"):
            return cls("basic", 1, None)
        if "joblib" in target:
            cores, wanted = usable_cores(), launcher["n_jobs"]
            if wanted == 0:
                raise ConfigError("hydra.launcher.n_jobs=0 would run nothing. Use 1 or more.")
            at_once = max(1, min(jobs, wanted if wanted > 0 else cores + 1 + wanted))
            return cls("joblib", at_once, max(1, cores // at_once))
        if "submitit" in target:
            return cls("submitit", None, launcher.get("cpus_per_task"))
        if target.endswith(".raylauncher"):
            return cls("ray", None, max(1, int(launcher["ray"]["remote"].get("num_cpus", 1))))
        return cls("other", None, None)
