"""Reads published results from a CSV file with one row for each score."""

import re
import unicodedata
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

from dqn.analysis.baselines.series import Series, as_seed, game_key, seeds_by_repetition
from dqn.errors import DamagedFileError
from dqn.settings import Preprocessing
from dqn.settings.games import single_player_games, squash
from dqn.support.spreadsheets import find_decimal_mark, read_number, read_sheet, read_text

# Each column, and its headings in order of preference.
HEADINGS = {
    "agent": "agent variant algorithm algo method baseline name",
    "game": "game env envid environment",
    "frames": "frames frame",
    "steps": "steps step timesteps globalstep",
    "score": "score return value mean reward meanscore meanreturn episodicreturn",
    "seed": "seed run",
    "phase": "phase",
    "sticky": "sticky stickyactions stickyprobability",
}
PHASES = dict.fromkeys(("", "train", "training"), "training")
PHASES |= dict.fromkeys(("eval", "evaluation", "test"), "evaluation")
STICKY = Preprocessing().sticky_probability
STICKY_WORDS = {"": None, "true": STICKY, "yes": STICKY, "1": STICKY, "false": 0.0, "no": 0.0}
NO_SCORE = {"", "-", "\u2013", "\u2014", "na", "n/a", "#n/a", "nan", "null", "none"}
MULTIPLES = {"k": 1e3, "m": 1e6}
FIX = "Correct the file, and save it as CSV."


class _Curve(NamedTuple):
    agent: str
    game: str
    phase: str
    sticky: float | None


def read_csv(path: Path) -> list[Series]:
    if not (sheet := read_sheet(read_text(path), path, _places, FIX)):
        raise DamagedFileError(
            f"{path} needs a header with the columns game, frames (or steps) and score. It may "
            f"also have agent, seed, phase and sticky. {FIX}"
        )
    mark = find_decimal_mark(row["score"] for row in sheet.rows.values())
    mark = mark or ("." if sheet.delimiter == "," else None)
    points: dict[_Curve, dict[str, list[tuple[float, float]]]] = defaultdict(dict)
    lines: dict[object, int] = {}
    agents: dict[str, str] = {}  # DrQ and DRQ are one agent, under its first spelling
    for line, row in sheet.rows.items():
        if row["score"].lower() in NO_SCORE:
            continue
        try:
            curve, seed = _curve(row, path), row.get("seed", "")
            spelling = unicodedata.normalize("NFKC", curve.agent).casefold().rstrip(".")
            curve = curve._replace(agent=agents.setdefault(spelling, curve.agent))
            frames, score = _frames(row, curve.game, mark), _number("score", row["score"], mark)
            if seed and (first := lines.setdefault((curve, seed, frames), line)) != line:
                raise ValueError(f"line {first} has a score for this seed and point already")
        except ValueError as error:
            raise DamagedFileError(f"{path}, line {line}: {error}. {FIX}") from None
        points[curve].setdefault(seed, []).append((frames, score))
    return [
        Series(
            *(curve.agent, curve.game, curve.phase),
            seeds_by_repetition(seeds.pop("", [])) + [as_seed(seed) for seed in seeds.values()],
            str(path),
            {} if curve.sticky is None else {"preprocessing.sticky_probability": curve.sticky},
        )
        for curve, seeds in points.items()
    ]


def _places(header: list[str]) -> dict[str, int] | None:
    header = [squash(heading) for heading in header]
    places = {
        column: header.index(found[0])
        for column, headings in HEADINGS.items()
        if (found := [heading for heading in headings.split() if heading in header])
    }
    is_whole = {"game", "score"} <= places.keys() and places.keys() & {"frames", "steps"}
    return places if is_whole else None


def _curve(row: dict[str, str], path: Path) -> _Curve:
    agent = " ".join(row.get("agent", path.stem).split())
    if not (agent and row["game"]):
        raise ValueError(f"the {'game' if agent else 'agent'} is blank, and each row needs its own")
    if not (phase := PHASES.get(row.get("phase", "").lower())):
        raise ValueError(f"the phase {row['phase']!r} should be training or evaluation")
    word = row.get("sticky", "").lower().replace(",", ".")
    if word not in STICKY_WORDS and not re.fullmatch(r"0|0?\.\d+", word):
        raise ValueError(f"sticky is {word!r}, and should be true, false or a probability")
    sticky = STICKY_WORDS[word] if word in STICKY_WORDS else float(word)
    return _Curve(agent, _game(row["game"])[0], phase, sticky)


@cache
def _game(name: str) -> tuple[str, bool]:
    """Returns its key, and whether it is an Atari game."""
    return game_key(name), game_key(name) in map(squash, single_player_games())


def _frames(row: dict[str, str], game: str, mark: str | None) -> float:
    column = "frames" if "frames" in row else "steps"
    cell = row[column]
    if multiple := MULTIPLES.get(cell[-1:].lower()):
        count = multiple * _number(column, cell[:-1].strip(), mark)
    else:  # a count has no decimals, so groups of three digits are thousands
        grouped = re.fullmatch(r"[1-9]\d{0,2}([.,]\d{3})+", cell)
        count = _number(column, re.sub("[.,]", "", cell) if grouped else cell, mark or ",")
    if count < 0 or round(count, 3) % 1:
        raise ValueError(f"{column} is {cell!r}, and should be a count such as 1500000 or 1.5M")
    is_atari_steps = column == "steps" and _game(game)[1]
    return round(count) * (Preprocessing().frame_skip if is_atari_steps else 1)


def _number(column: str, cell: str, mark: str | None) -> float:
    try:
        return read_number(cell, mark)
    except ValueError as error:
        raise ValueError(f"the {column} {cell!r} {error}") from None
