"""Prepares an Optuna study in a database, so that a stopped search goes on where it was.

Left alone, Hydra's sweeper would make a new study each time, abandon the trials that a stop cut
short, draw its first trials again from the same seed, and run `n_trials` more.
"""

import hashlib
import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import sqlalchemy
from filelock import FileLock, Timeout
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, TrialState

from dqn.errors import ConfigError, DqnError
from dqn.runs.fingerprints import code_fingerprints
from dqn.settings import Settings
from dqn.settings.identity import learning_settings
from dqn.support.terminal import say

DEFINITION = "dqn.search"  # the study's attribute that says what its trials have in common
logger = logging.getLogger(__name__)


def check_storage(sweeper: Mapping[str, Any]) -> None:
    """Refuse a storage that cannot work, before anything is written."""
    if "GridSampler" in sweeper["sampler"]["_target_"]:
        raise ConfigError(
            "Optuna's grid sampler cannot go on from hydra.sweeper.storage. Leave the storage "
            "out: a repeated command finds its finished runs without one."
        )
    try:
        url = sqlalchemy.make_url(sweeper["storage"])
        url.get_dialect()
    except (sqlalchemy.exc.ArgumentError, ValueError):
        url = None
    if url is None or (url.get_backend_name() == "sqlite" and not _sqlite_file(url)):
        raise ConfigError(
            "hydra.sweeper.storage must be the URL of a database, as in sqlite:///search.db."
        )


@contextmanager
def stored_study(
    sweeper: Mapping[str, Any], job: Settings, space: Mapping[str, str], folder: Path
) -> Iterator[dict[str, Any]]:
    """Hold the study for this command, and yield the sweeper's settings that go on with it.

    `job` stands for every trial, `space` has the range of each searched key, and `folder` is the
    experiment's folder, whose name is also the study's unless the user gave one.
    """
    name = str(sweeper["study_name"] or folder.name)
    with ExitStack() as cleanup:
        try:
            _lock(sqlalchemy.make_url(sweeper["storage"]), name, folder, cleanup)
            # Under SQLAlchemy 2, Optuna 2 would never commit a new database's schema version.
            _connect(sweeper["storage"], cleanup, isolation_level="AUTOCOMMIT")
            storage = _connect(sweeper["storage"], cleanup)
            study = _open(storage, name, sweeper["direction"], _definition(sweeper, job, space))
            trials = study.get_trials(deepcopy=False)
            unscored = [trial.number for trial in trials if not _has_score(trial)]
            _queue_again(storage, name, unscored)
        except (sqlalchemy.exc.SQLAlchemyError, ImportError, RuntimeError) as error:
            raise DqnError(
                f"Optuna cannot use hydra.sweeper.storage: {getattr(error, 'orig', error)}\n"
                "Check the URL, or name a new file, as in sqlite:///search.db."
            ) from error
        scored = len(trials) - len(unscored)
        changes: dict[str, Any] = {
            "study_name": name,
            "n_trials": max(0, sweeper["n_trials"] - scored),
        }
        if trials:
            say(f"The study {name} has finished {scored} of {sweeper['n_trials']} trials.")
            if (seed := sweeper["sampler"].get("seed")) is not None:
                sequence = np.random.SeedSequence([seed, len(trials)])
                changes["sampler.seed"] = int(sequence.generate_state(1)[0])
        yield changes


def _sqlite_file(url: sqlalchemy.URL) -> Path | None:
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        return None
    return Path(str(url.database))


def _lock(url: sqlalchemy.URL, name: str, folder: Path, cleanup: ExitStack) -> None:
    """A second command would take the first one's running trials for abandoned ones."""
    beside = _sqlite_file(url) or folder / "search"
    beside.parent.mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256(name.encode()).hexdigest()[:8]
    path = beside.with_name(f".{beside.name}.{digest}.lock")
    try:
        cleanup.enter_context(FileLock(path, timeout=0))
    except Timeout:
        raise DqnError(
            f"Another command is running the study {name}. Wait for it, or stop it. To run trials "
            f"side by side, give one command a launcher. If none is running, delete {path}."
        ) from None
    except (OSError, NotImplementedError) as error:
        logger.warning("Nothing keeps a second command out of the study %s: %s", name, error)


def _connect(url: str, cleanup: ExitStack, **engine_options: str) -> RDBStorage:
    storage = RDBStorage(url, engine_options)
    cleanup.callback(storage.engine.dispose)
    cleanup.callback(storage.remove_session)
    return storage


def _definition(
    sweeper: Mapping[str, Any], job: Settings, space: Mapping[str, str]
) -> dict[str, Any]:
    """The settings that must stay the same for the trials' scores to be comparable."""
    scoring = {
        "objective": job.objective,
        "runner.total_steps": job.runner.total_steps,
        "hydra.sweeper.direction": sweeper["direction"],
    }
    code = {f"the checksum of {name}": mark for name, mark in code_fingerprints(job).items()}
    return learning_settings(job) | scoring | dict(space) | code


def _open(
    storage: RDBStorage, name: str, direction: str, definition: dict[str, Any]
) -> optuna.Study:
    if name in [summary.study_name for summary in optuna.get_all_study_summaries(storage)]:
        study = optuna.load_study(study_name=name, storage=storage)
    else:
        study = optuna.create_study(storage=storage, study_name=name, direction=direction)
    before = study.user_attrs.get(DEFINITION, {})
    # A key that only one side has comes from another release, at its default.
    changes = [
        f"{key} from {before[key]} to {value}"
        for key, value in definition.items()
        if before.get(key, value) != value
    ]
    if changes and study.trials:
        raise ConfigError(
            f"The study {name} holds the trials of another search. This command would change "
            f"{', '.join(changes)}. Choose another name or hydra.sweeper.study_name."
        )
    study.set_user_attr(DEFINITION, definition)
    return study


def _has_score(trial: FrozenTrial) -> bool:
    """A failed trial is stored with the worst value. Like any failed job, it is tried again."""
    return trial.state == TrialState.COMPLETE and all(map(math.isfinite, trial.values or ()))


def _queue_again(storage: RDBStorage, name: str, numbers: list[int]) -> None:
    """Optuna hands out waiting trials first, with the values that they have already drawn."""
    # Its own interface cannot reopen a trial, and `enqueue_trial` would count it twice.
    statement = sqlalchemy.text(
        "UPDATE trials SET state = 'WAITING', datetime_complete = NULL "
        "WHERE study_id = :study AND number = :number"
    )
    study = storage.get_study_id_from_name(name)
    with storage.engine.begin() as connection:
        for number in numbers:
            connection.execute(statement, {"study": study, "number": number})
