"""The run folder: where it is, and its `config.yaml`."""

import itertools
import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from dqn.errors import DamagedFileError, DqnError
from dqn.files import user_path, write_text
from dqn.policy import BEST_POLICY, LATEST_POLICY
from dqn.settings import Settings
from dqn.training.identity import identity

OUTPUTS = Path("outputs")
CONFIG_VERSION = 1
# These describe one command and not the run, so they are neither stored nor read from a file.
COMMAND_KEYS = {"resume", "run_dir", "dry_run", "trust"}


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def summary(self) -> Path:
        return self.path / "summary.json"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def latest_policy(self) -> Path:
        return self.path / LATEST_POLICY

    @property
    def best_policy(self) -> Path:
        return self.path / BEST_POLICY

    @property
    def has_run(self) -> bool:
        """False for a run that was killed before its first checkpoint, at step 0, was whole."""
        made_later = (self.summary, self.latest_policy, self.best_policy)
        return any(p.exists() for p in made_later) or any(self.checkpoints.glob("state-*"))

    def refuse_linked_folders(self) -> None:
        """A resume deletes files in these, and a stranger's link could point anywhere."""
        for top in (self.checkpoints, self.path / "metrics"):
            for path in itertools.chain([top], top.rglob("*")):
                if path.is_symlink() and path.is_dir():
                    raise DqnError(
                        f"{path} is a symbolic link, and a resume would change what it points to. "
                        "If you made that link, add trust=true."
                    )

    def read_config(self) -> dict[str, Any]:
        """As plain YAML: nothing in it is resolved or imported."""
        try:
            config = yaml.safe_load(self.config.read_bytes())
        except yaml.YAMLError as error:
            config = error
        if not isinstance(config, dict) or not isinstance(config.get("format_version"), int):
            detail = f" ({' '.join(str(config).split())})" if isinstance(config, Exception) else ""
            raise DamagedFileError(
                f"{self.config} is damaged, or not a config of this trainer{detail}. If this is a "
                "run folder, delete that file: the checkpoint has the settings too."
            )
        if config["format_version"] > CONFIG_VERSION:
            raise DqnError(
                f"{self.config} is from a newer release. Upgrade the package to open it."
            )
        return {k: v for k, v in config.items() if k not in {"format_version", *COMMAND_KEYS}}

    def write_config(self, settings: Settings) -> None:
        config = {"format_version": CONFIG_VERSION, **storable(settings)}
        write_text(self.config, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))


def storable(settings: Settings) -> dict[str, Any]:
    return settings.model_dump(mode="json", exclude=COMMAND_KEYS)


def locate(settings: Settings) -> RunFolder | None:
    """The run's folder, which may not exist yet. None if the run has no name so far."""
    if chosen := settings.resume or settings.run_dir:
        return RunFolder(user_path(chosen))
    return None if settings.name is None else folder_under(settings.name, settings)


def folder_under(name: str, settings: Settings) -> RunFolder:
    experiment, digest = (OUTPUTS / name).absolute(), identity(settings)
    for existing in sorted(experiment.glob(f"*-seed{settings.seed}-{digest}")):
        return RunFolder(existing)  # the labels may differ where the identity does not
    labels = (settings.env.id, settings.choices.get("agent", "agent"), f"seed{settings.seed}")
    readable = "-".join(re.sub(r"[^A-Za-z0-9_]+", "_", label)[:60] for label in labels)
    return RunFolder(experiment / f"{readable}-{digest}")


def claim_timestamp_name() -> str:
    """Make a folder under `outputs/` that no other command has, even one from this second."""
    stamp = time.strftime("%Y-%m-%d_%H-%M-%S")
    OUTPUTS.mkdir(exist_ok=True)
    for count in itertools.count(1):
        name = stamp if count == 1 else f"{stamp}_{count}"
        try:
            (OUTPUTS / name).mkdir()
        except FileExistsError:
            continue
        break
    return name
