"""Surveys a data set before a run, and reads it into replays. It holds one episode at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from dqn.data.dataset import DataError
from dqn.data.opening import open_dataset
from dqn.data.reading import DataReader, Steps
from dqn.envs import describe_env
from dqn.replay import ReplayBuffer
from dqn.replay.pixels import stored_bytes
from dqn.settings import Settings
from dqn.support.terminal import StatusLine

HELD_OUT_WITHOUT_ENV = 0.1
MEASURED_EPISODES, MEASURED_FRAMES = 8, 200
ALIKE_ENDS = 5  # from so many on, episodes of one length are no chance

_surveys: dict[str, "Survey"] = {}


@dataclass(frozen=True)
class Survey:
    """What a data set holds, once all of it has passed its checks."""

    episodes: int
    steps: int
    held_out: frozenset[int]  # the numbers of those episodes
    held_out_steps: int
    mean_score: float
    frame_bytes: float  # compressed
    notes: tuple[str, ...]  # what to warn of


def survey(settings: Settings) -> Survey:
    """Raises `DataError` for data that these settings cannot learn from."""
    spec = describe_env(settings.env, settings.preprocessing)
    described = (spec, settings.env, settings.preprocessing, settings.data.held_out)
    key = repr((open_dataset(settings).fingerprint, settings.dataset, *described))
    if key not in _surveys:
        _surveys[key] = _survey(settings)
    return _surveys[key]


def fill(settings: Settings, replay: ReplayBuffer, held_out: ReplayBuffer | None = None) -> None:
    """Stores the episodes that are learned from in `replay`, and the others in `held_out`."""
    reader, kept_apart = _reader(settings), survey(settings).held_out
    for number, steps in enumerate(_showing_progress(reader, "loading")):
        if (target := held_out if number in kept_apart else replay) is not None:
            columns = (steps.actions, steps.rewards, steps.life_lost)
            target.add_episode(reader.frames(steps), *columns, steps.terminated)
    replay.is_fixed = True


def _reader(settings: Settings) -> DataReader:
    return DataReader(open_dataset(settings), settings.env, settings.preprocessing)


def _showing_progress(reader: DataReader, activity: str) -> Iterator[Steps]:
    total = reader.dataset.episode_count
    with StatusLine() as line:
        for done, steps in enumerate(reader):
            if line.due:
                line.show(done / total, f"{done:,}/{total:,} episodes", f"{activity} the data set")
            yield steps


def _survey(settings: Settings) -> Survey:
    reader = _reader(settings)
    dataset, taken = reader.dataset, np.zeros(reader.spec.num_actions, bool)
    lengths, scores, terminated, sizes = list[int](), list[float](), list[bool](), list[float]()
    has_end = False
    for number, steps in enumerate(_showing_progress(reader, "checking")):
        lengths.append(len(steps.actions))
        scores.append(float(steps.rewards.sum()))
        terminated.append(steps.terminated)
        has_end |= steps.terminated or bool(steps.logged.truncations[-1])
        taken[steps.actions] = True
        if number % math.ceil(dataset.episode_count / MEASURED_EPISODES) == 0:
            sizes.append(stored_bytes(reader.frames(steps, MEASURED_FRAMES)))
    if not has_end:
        raise DataError(
            f"{dataset.name} has no episode {'ends' if lengths else 'at all'}. Each needs a last "
            "step that is terminated, or truncated where it was cut off."
        )
    if sum(lengths) != dataset.step_count:
        raise DataError(
            f"{dataset.name} has {sum(lengths):,} steps, and its metadata says "
            f"{dataset.step_count:,}. It is damaged or incomplete. Download or record it again."
        )
    held_out, notes = _held_out(settings, len(lengths)), []
    if len(lengths) == 1 and _held_out_share(settings):
        notes.append(f"{dataset.name} has one episode, so none is held out.")
    if len(lengths) >= ALIKE_ENDS and all(terminated) and min(lengths) == max(lengths) > 1:
        notes.append(
            f"{dataset.name} has every episode terminated after {lengths[0]} steps. If that is a "
            "time limit, mark those steps as truncated, or their states will count as worthless."
        )
    if settings.dataset and not taken.all():
        absent = ", ".join(np.array(reader.spec.action_names)[~taken])
        notes.append(
            f"{dataset.name} never takes these actions, so it cannot tell their values: {absent}."
        )
    held_steps = sum(lengths[number] for number in held_out)
    return Survey(
        len(lengths), sum(lengths), held_out, held_steps, fmean(scores), fmean(sizes), (*notes,)
    )


def _held_out_share(settings: Settings) -> float:
    if not settings.dataset:
        return 0.0
    share = settings.data.held_out
    return HELD_OUT_WITHOUT_ENV * settings.env.is_stand_in if share is None else share


def _held_out(settings: Settings, episodes: int) -> frozenset[int]:
    """The same for every seed, so that runs are measured alike."""
    share = _held_out_share(settings)
    count = min(max(1, round(share * episodes)), episodes - 1) if share else 0
    return frozenset(np.random.default_rng(0).permutation(episodes)[:count].tolist())
