"""Finds what makes runs different experiments although their settings are equal."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from dqn.analysis.results import Result
from dqn.errors import DqnError
from dqn.runs.checkpoint import CheckpointStore
from dqn.runs.fingerprints import VARIABLE
from dqn.settings.identity import identity
from dqn.support.object_digests import UNSURE

AT_FIRST = " at first"  # follows what a resume changed
CHECKSUM_LETTERS = 6


def further_settings(results: Sequence[Result]) -> list[dict[str, Any]]:
    """For each run, entries to set beside its settings. Most runs need none."""
    found = [{k + AT_FIRST: old for k, old in one.changed_on_resume.items()} for one in results]
    for own, code, folder in zip(found, _disputed_code(results), _folders(results), strict=True):
        own |= code | folder
    return found


def _disputed_code(results: Sequence[Result]) -> Iterator[dict[str, str]]:
    """The checksums of the user's modules and variables, where the runs do not agree on them."""
    every, versions = [*map(_fingerprints, results)], defaultdict(set)
    for fingerprints in every:
        for name, checksum in fingerprints.items():
            versions[name].add(checksum)
    for fingerprints in every:
        yield {
            name if name.startswith(VARIABLE) else f"code of {name}": checksum[:CHECKSUM_LETTERS]
            for name, checksum in fingerprints.items()
            if len(versions[name]) > 1
        }


def _fingerprints(result: Result) -> dict[str, str]:
    with suppress(DqnError, OSError):
        return CheckpointStore(result.run.folder.checkpoints).fingerprints()
    return {}


def _folders(results: Sequence[Result]) -> Iterator[dict[str, str]]:
    """Runs whose objects cannot be compared are one experiment only as the seeds of one name."""
    places = {
        result: (result.run.folder.path.parent, identity(result.settings))
        for result in results
        if any(checksum.endswith(UNSURE) for checksum in result.settings.objects.values())
    }
    counts, parents = Counter(places.values()), {parent for parent, _ in places.values()}
    for result in results:
        if result in places and counts[places[result]] > 1:
            yield {"folder": result.run.name}
        elif result in places and len(parents) > 1:
            yield {"folder": result.run.name.rpartition("/")[0]}
        else:
            yield {}
