"""Works out the path of a run's folder."""

import itertools
import re
import time
from pathlib import Path

from dqn.runs.folder import RunFolder
from dqn.settings import Settings
from dqn.settings.games import find_game
from dqn.settings.identity import identity
from dqn.support.files import user_path

OUTPUTS = Path("outputs")
LONGEST_LABEL = 60


def locate(settings: Settings) -> RunFolder | None:
    """Returns the run's folder, which may not exist yet, or None if the run has no name yet."""
    if chosen := settings.resume or settings.run_dir:
        return RunFolder(user_path(chosen))
    return None if settings.name is None else folder_under(settings.name, settings)


def folder_under(name: str, settings: Settings) -> RunFolder:
    experiment, digest = (OUTPUTS / name).absolute(), identity(settings)
    for existing in sorted(experiment.glob(f"*-seed{settings.seed}-{digest}")):
        return RunFolder(existing)  # the labels may differ where the identity does not
    agent, variant = settings.choices.get("agent", "agent"), settings.choices.get("variant")
    labels = filter(None, (settings.env.id, agent, variant, f"seed{settings.seed}"))
    readable = "-".join(re.sub(r"[^A-Za-z0-9_.]+", "_", label)[:LONGEST_LABEL] for label in labels)
    return RunFolder(experiment / f"{readable}-{digest}")


def claim_timestamp_name() -> str:
    """Makes a uniquely named folder under `outputs/` and returns its name."""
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


def superseded_folder(settings: Settings) -> RunFolder | None:
    """The run that the same command began under release 0.1.0, if a correction changed it."""
    if settings.name is None or settings.run_dir or settings.env.is_atari or settings.env.is_object:
        return None
    data = settings.model_dump()
    data["preprocessing"]["clip_rewards"] |= settings.choices.get("env") != "gym"
    if (settings.choices.get("env"), settings.choices.get("agent")) == ("cartpole", "dqn"):
        given = settings.given_keys
        data["agent"] |= {} if "agent.n_step" in given else {"n_step": 5}
        data["agent"]["target"] |= {} if "agent.target.rule" in given else {"rule": "double"}
    # An id without its version once meant the cartridge of that name.
    names = (settings.env.id, find_game(settings.env.id.partition("-v")[0]))
    for name in filter(None, names):
        data["env"]["id"] = name
        if (folder := folder_under(settings.name, Settings(**data))).has_run:
            return folder
    return None
