"""Makes a data set of arrays, or of a table with a row for each transition."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium import spaces

from dqn.data.dataset import DataError, Dataset, LoggedEpisode, arrays_in, mapped, rows_of
from dqn.envs.actions import MOST_COMBINATIONS
from dqn.envs.observations import MASK
from dqn.types import Array

NAME = "The table"
# Each column, with its other spellings: Minari's, D4RL's and d3rlpy's.
COLUMNS = {
    "observation": "observations?",
    "next_observation": "next_observations?",
    "action": "actions?",
    "reward": "rewards?",
    "terminated": "terminated|terminations|terminals",
    "truncated": "truncated|truncations|timeouts",
    "episode": "episodes?",
}
NEEDED = ("observation", "action", "reward", "terminated")


def from_table(table: Any) -> Dataset:
    """Takes a dict of arrays, a structured array, a DataFrame, or a list with a dict a row."""
    columns = _columns(_by_name(table))
    lengths = {name: {len(array) for array in arrays_in(one)} for name, one in columns.items()}
    if len(counts := set().union(*lengths.values())) > 1:
        listed = ", ".join(f"{n} has {' and '.join(map(str, c))}" for n, c in lengths.items())
        raise DataError(f"{NAME} needs a row for each step in every column, but {listed}.")
    if not counts.pop():
        raise DataError(f"{NAME} has no rows.")
    spans, digest = _spans(columns), hashlib.sha256(repr(mapped(np.shape, columns)).encode())
    for array in arrays_in(columns):
        digest.update(array.dtype.str.encode())
        digest.update(np.ascontiguousarray(array).data)

    def episodes() -> Iterator[LoggedEpisode]:
        return (_episode(columns, *span) for span in spans)

    return Dataset(
        NAME,
        _observation_space(columns["observation"]),
        _action_space(columns["action"]),
        len(spans),
        sum(stop - start for start, stop in spans),
        digest.hexdigest()[:16],
        episodes,
        declares_spaces=False,
    )


def _by_name(table: Any) -> dict[str, Any]:
    if isinstance(table, list) and table and all(isinstance(row, Mapping) for row in table):
        return {name: [row[name] for row in table if name in row] for name in table[0]}
    names = table.dtype.names if isinstance(table, np.ndarray) else getattr(table, "columns", None)
    if names is None and not isinstance(table, Mapping):
        raise DataError(
            "A data set is a Minari id, a dict of arrays or a table with named columns, and this "
            f"is a {type(table).__name__}."
        )
    return {str(name): table[name] for name in (table if names is None else names)}


def _columns(given: Mapping[str, Any]) -> dict[str, Any]:
    columns = {}
    for name, pattern in COLUMNS.items():
        if whole := [key for key in given if re.fullmatch(pattern, key)]:
            columns[name] = _numbers(whole[0], given[whole[0]])
        elif name.endswith("observation"):
            # The next observation's numbers come in the observation's order, whatever the table's.
            ends = [key.partition("_")[2] for key in given if key.startswith("observation_")]
            keys = [f"{name}_{end}" for end in ends]
            if keys and given.keys() >= set(keys):
                columns[name] = np.column_stack([_numbers(key, given[key]) for key in keys])
            elif any(key.startswith(f"{name}_") for key in given):
                raise DataError(f"{NAME} needs a {name}_NAME for each observation_NAME.")
    if missing := [name for name in NEEDED if name not in columns]:
        mixed = "terminated" in missing and given.keys() & {"done", "dones"}
        raise DataError(
            f"{NAME} lacks the columns {', '.join(missing)}. It has {', '.join(given)}."
            + " A column of done would mix true ends with time limits. Split it into terminated "
            "and truncated." * bool(mixed)
        )
    for flag in ("terminated", "truncated"):
        values = columns.setdefault(flag, np.zeros(len(columns["terminated"]), bool))
        if (values.ndim > 1 and values[0].size > 1) or not np.isin(values, (0, 1)).all():
            raise DataError(f"{NAME} has other values than true and false in {flag}.")
        columns[flag] = values.ravel().astype(bool)
    return columns


def _numbers(name: str, column: Any) -> Any:
    if isinstance(column, Mapping):
        return {key: _numbers(f"{name}.{key}", inner) for key, inner in column.items()}
    try:
        array = np.asarray(column)
        if array.dtype == object and array.ndim and len(array):  # each cell holds its own object
            if isinstance(array[0], Mapping):
                return _numbers(name, _by_name(array.tolist()))
            array = np.array(array.tolist())
    except ValueError:
        raise DataError(f"{NAME} has rows of different shapes in {name}.") from None
    if re.fullmatch(COLUMNS["episode"], name):  # any labels will do
        array = np.unique(array, return_inverse=True)[1]
    if array.dtype.kind not in "biuf" or not array.ndim:
        raise DataError(f"{NAME} needs numbers in each row of {name}, and has {array.dtype}.")
    if array.dtype.kind == "f" and len(bad := np.argwhere(~np.isfinite(array))):
        raise DataError(
            f"{NAME} has {array[tuple(bad[0])]} in row {bad[0][0]} of {name}. Mend that row, or "
            "leave out its episode."
        )
    return array


def _spans(columns: Mapping[str, Any]) -> list[tuple[int, int]]:
    """The rows of each episode's steps."""
    terminated, following = columns["terminated"], columns.get("next_observation")
    ends = terminated | columns["truncated"]
    if "episode" in columns:
        labels = columns["episode"].ravel()
        (changes,) = np.diff(labels).nonzero()
        last_rows = {label: row for row, label in enumerate(labels.tolist())}
        resumed = [row for row in changes if not ends[row] and last_rows[labels[row]] > row]
        if resumed and following is None:
            raise DataError(
                f"{NAME} has rows of other episodes between row {resumed[0]} and the rest of its "
                "own. Sort it by episode and time, or add next_observation."
            )
        ends[changes] = True
    if not ends.any():
        raise DataError(
            f"{NAME} has no episode ends. Set terminated where an episode came to its end, and "
            "truncated where a time limit or the log cut it off."
        )
    if following is not None:  # a row that the next does not continue, as in a shuffled table
        if mapped(np.shape, following) != mapped(np.shape, columns["observation"]):
            raise DataError(f"{NAME} has another shape in next_observation than in observation.")
        for now, then in zip(arrays_in(columns["observation"]), arrays_in(following), strict=True):
            ends[:-1] |= (now[1:] != then[:-1]).any(axis=tuple(range(1, now.ndim)))
    ends[-1] = True
    # Without its next observation, a step that was cut off has no target. Its own is the last.
    spans = [
        (start, stop - (following is None and not terminated[stop - 1]))
        for start, stop in pairwise([0, *(np.flatnonzero(ends) + 1).tolist()])
    ]
    return [(start, stop) for start, stop in spans if stop > start]


def _episode(columns: Mapping[str, Any], start: int, stop: int) -> LoggedEpisode:
    steps, observations = slice(start, stop), columns["observation"]
    terminated = columns["terminated"][steps]
    if "next_observation" in columns:
        last = rows_of(columns["next_observation"], slice(stop - 1, stop))
    else:  # no target reads a terminal state
        last = rows_of(observations, slice(stop - terminated[-1], stop + 1 - terminated[-1]))
    lasts = iter(arrays_in(last))
    observations = mapped(lambda array: np.concatenate([array[steps], next(lasts)]), observations)
    truncated = (np.arange(start, stop) == stop - 1) & ~terminated
    actions, rewards = columns["action"][steps], columns["reward"][steps]
    return LoggedEpisode(observations, actions, rewards, terminated, truncated, {})


def _observation_space(values: Any, name: str = "") -> spaces.Space[Any]:
    if isinstance(values, Mapping):
        return spaces.Dict({key: _observation_space(inner, key) for key, inner in values.items()})
    if name == MASK:
        return spaces.MultiBinary(values.shape[1:])
    if values.dtype == np.uint8 and values.ndim > 2:
        return spaces.Box(0, 255, values.shape[1:], np.uint8)
    return spaces.Box(-np.inf, np.inf, values.shape[1:] or (1,), np.float32)


def _action_space(actions: Array) -> spaces.Space[Any]:
    rows = actions.reshape(len(actions), -1).astype(np.int64)
    counts = np.maximum(rows.max(axis=0), 0) + 1  # whatever is outside is refused by its row
    if np.prod(counts, dtype=float) > MOST_COMBINATIONS:
        raise DataError(
            f"{NAME} has actions up to {rows.max():,}. Number them from 0, with at most "
            f"{MOST_COMBINATIONS:,} in all."
        )
    return spaces.Discrete(int(counts[0])) if len(counts) == 1 else spaces.MultiDiscrete(counts)
