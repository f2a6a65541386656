"""An append-only table whose oldest rows are forgotten."""

import numpy as np

from dqn.types import Array, State


class Log:
    """A row never changes and its id is never used again, so a checkpoint saves it only once."""

    piece_rows = 250_000

    def __init__(self, columns: list[tuple[str, str]], room: int) -> None:
        self._rows = np.zeros(room, columns)
        self.first = self.end = 0  # the ids held are first to end - 1

    def __len__(self) -> int:
        return self.end - self.first

    def __getitem__(self, ids: Array | int) -> Array:
        rows: Array = self._rows.take(ids % len(self._rows))
        return rows

    @property
    def ring(self) -> Array:
        """The rows where they lie, until the next `append`. An id has row `id % len(ring)`."""
        return self._rows

    @property
    def nbytes(self) -> int:
        return min(self.end, len(self._rows)) * self._rows.itemsize

    def append(self, **columns: Array | list[int]) -> Array:
        """Adds rows, and returns their ids."""
        ids = np.arange(self.end, self.end + len(next(iter(columns.values()))))
        self.make_room(len(ids))
        places = ids % len(self._rows)
        for name, values in columns.items():
            self._rows[name][places] = values
        self.end += len(ids)
        return ids

    def make_room(self, count: int) -> None:
        """After this, `count` rows can be written into `ring` from `end` on."""
        if len(self) + count > len(self._rows):
            self._grow((len(self) + count) * 5 // 4)

    def forget_before(self, first: int) -> None:
        self.first = max(self.first, first)

    def read_piece(self, start: int, stop: int) -> State:
        rows = self[np.arange(start, stop)]
        return {name: rows[name] for name in rows.dtype.names or ()}

    def load_piece(self, start: int, piece: State, skip: int) -> None:
        """Appends a piece whose first row has the id `start`, without its first `skip` rows."""
        if not len(self):
            self.first = self.end = start + skip
        self.append(**{name: values[skip:] for name, values in piece.items()})

    def _grow(self, room: int) -> None:
        ids = np.arange(self.first, self.end)
        rows = np.zeros(room, self._rows.dtype)
        rows[ids % room] = self[ids]
        self._rows = rows
