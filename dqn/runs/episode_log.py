"""`episodes.csv`: a row for each whole game."""

import logging
from collections.abc import Iterable
from pathlib import Path

from dqn.runs.episodes import HEADER, format_row, read_episodes
from dqn.support.files import own_file, sync, write_bytes
from dqn.types import Episode, State

logger = logging.getLogger(__name__)


class EpisodeLog:
    def __init__(self, path: Path) -> None:
        self._path = own_file(path)
        self._rows = 0

    @property
    def rows(self) -> int:
        return self._rows

    def write(self, phase: str, step: int, seconds: float, episodes: Iterable[Episode]) -> None:
        rows = [
            format_row(phase, step, seconds, episode.score, episode.length, episode.truncated)
            for episode in episodes
        ]
        with self._path.open("a", encoding="utf-8") as file:
            file.writelines(rows if file.tell() else [HEADER, *rows])
        self._rows += len(rows)

    def state_dict(self) -> State:
        self.write("", 0, 0, ())
        sync(self._path)
        return {"rows": self._rows}

    def load_state_dict(self, state: State) -> None:
        """Cut by rows, not bytes, so that a file saved again with other line ends stays whole."""
        lines = self._path.read_bytes().splitlines() if self._path.exists() else []
        rows = [line for line in lines if line.strip()][1:]
        if rows and not lines[0].endswith(HEADER.strip().encode()):  # a spreadsheet's dialect
            games = read_episodes(self._path, still_written=True).tolist()
            rows = [format_row(*game).strip().encode() for game in games]
        rows = rows[: state.get("rows", 0)]
        if len(rows) < state.get("rows", 0):
            logger.warning(
                "%s has only %d of the %d games that were logged.",
                self._path,
                len(rows),
                state["rows"],
            )
        write_bytes(self._path, HEADER.encode() + b"".join(row + b"\n" for row in rows))
        self._rows = len(rows)
