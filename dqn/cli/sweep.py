"""Before a multirun's first job: check every job, and fix the experiment's name."""

import itertools
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from dqn.config.groups import quote
from dqn.config.load import load_settings
from dqn.config.messages import translate
from dqn.errors import ConfigError
from dqn.settings import Settings, differences
from dqn.training.checks import canonical
from dqn.training.folder import OUTPUTS, claim_timestamp_name
from dqn.training.identity import identity
from dqn.training.session import make_plan


def prepare_sweep(flags: Sequence[str], overrides: Sequence[str], cleanup: ExitStack) -> list[str]:
    """Returns the overrides to add."""
    config_dir = _config_dir(flags)
    jobs = [canonical(load_settings(job, config_dir)) for job in _expand(overrides)]
    folders: dict[str, str] = {}
    runs: dict[tuple[str | None, ...], Settings] = {}
    for job in jobs:
        make_plan(job)
        twin = runs.setdefault((job.resume or job.run_dir or job.name, identity(job)), job)
        if keys := [key for key in differences(twin, job) if not key.startswith("choices")]:
            raise ConfigError(
                f"{', '.join(keys)} does not change what is learned, so these jobs would be one "
                "run in one folder. Give each value a command with a name= of its own."
            )
        if job.run_dir and folders.setdefault(job.run_dir, identity(job)) != identity(job):
            raise ConfigError(
                f"run_dir={job.run_dir} is one folder for several jobs. Use name= instead, and "
                "each job gets its own folder under it."
            )

    added, name = [], jobs[0].name
    if jobs[0].dry_run or jobs[0].run_dir or jobs[0].resume:
        sweep_dir = cleanup.enter_context(tempfile.TemporaryDirectory())
    else:
        if name is None:
            name = claim_timestamp_name()
            added.append(f"name={quote(name)}")
        sweep_dir = str(OUTPUTS / name)
    if not any(override.startswith("hydra.sweep.dir=") for override in overrides):
        added.append(f"hydra.sweep.dir={quote(sweep_dir)}")
    return added


def _expand(overrides: Sequence[str]) -> list[tuple[str, ...]]:
    """The jobs of a grid. Globs and search spaces are left to each job to check."""
    try:
        parsed = OverridesParser.create().parse_overrides(list(overrides))
    except HydraException as error:
        raise translate(error, Settings) from None
    axes = []
    for text, override in zip(overrides, parsed, strict=True):
        if override.key_or_group == "hydra.mode":
            continue
        if not override.is_sweep_override():
            axes.append([text])
        elif override.is_discrete_sweep() and "glob(" not in text:
            key = override.get_key_element()
            axes.append([f"{key}={value}" for value in override.sweep_string_iterator()])
    return list(itertools.product(*axes))


def _config_dir(flags: Sequence[str]) -> str | None:
    words = [word for flag in flags for word in (flag.split("=", 1) if flag[0] == "-" else [flag])]
    pairs = itertools.pairwise(words)
    return next((value for flag, value in pairs if flag in ("--config-dir", "-cd")), None)
