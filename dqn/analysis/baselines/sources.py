"""Finds the published results that `baselines=` names."""

from collections.abc import Sequence
from pathlib import Path

from dqn.analysis.baselines import dopamine
from dqn.analysis.baselines.long_csv import read_csv
from dqn.analysis.baselines.series import Series, game_key
from dqn.errors import ConfigError, suggest
from dqn.support.files import user_path

SUFFIXES = (".json", ".csv", ".tsv")


def load_baselines(sources: Sequence[str], games: Sequence[str], url: str | None) -> list[Series]:
    """Returns the curves of `games`."""
    keys, found = set(map(game_key, games)), dict[tuple[str, str, str], Series]()
    for source in dict.fromkeys(sources):
        if source.lower() in dopamine.FAMILIES:
            every = dopamine.download(source.lower(), games, url)
        else:
            every = [series for path in _files(source) for series in _read(path, keys)]
        for series in (series for series in every if series.game in keys):
            first = found.setdefault((series.agent, series.game, series.phase), series)
            if first is not series:
                where = " and in ".join(dict.fromkeys([first.source, series.source]))
                raise ConfigError(
                    f"{series.agent} has two curves for {series.game}, in {where}. Remove one, "
                    "or give it another agent's name."
                )
    return list(found.values())


def _files(source: str) -> list[Path]:
    path = user_path(source)
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise ConfigError(
            f"baselines={source} is no folder or file, nor one of {', '.join(dopamine.FAMILIES)}."
            + suggest(source, dopamine.FAMILIES)
        )
    files = [
        file
        for file in sorted(path.glob("[!.~]*"))
        # Dopamine's GAME.vg.json describes a plot.
        if file.suffix.lower() in SUFFIXES and not file.name.endswith(".vg.json")
    ]
    if not files:
        raise ConfigError(
            f"baselines={source} holds no JSON or CSV file. Name the folder that they lie in."
        )
    return files


def _read(path: Path, games: set[str]) -> list[Series]:
    if path.suffix.lower() != ".json":
        return read_csv(path)
    return dopamine.read_json(path) if dopamine.split_name(path)[0] in games else []
