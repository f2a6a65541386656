"""A program that follows the user docs of a release keeps working. Adding is free."""

import json
from pathlib import Path

import pytest

from released import surface

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/surface.json"))
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def released(request):
    return json.loads((request.param / "surface.json").read_text())


def takes_the_same_calls(before, now):
    """The old parameters keep their names and places, and none becomes required."""
    old = {name: optional for name, _, optional in before}
    new = {name: optional or "VAR" in kind for name, kind, optional in now}
    places = [name for name, kind, _ in before if kind in POSITIONAL]
    return (
        places == [name for name, kind, _ in now if kind in POSITIONAL][: len(places)]
        and old.keys() <= new.keys()
        and all(optional or old.get(name) is False for name, optional in new.items())
    )


@pytest.mark.parametrize(
    ("now", "compatible"),
    [
        (lambda a, b=1: 0, True),
        (lambda a=0, b=1, c=2, *more, d=3: 0, True),
        (lambda a: 0, False),
        (lambda a, b: 0, False),
        (lambda a, b=2: 0, True),
        (lambda x, b=1: 0, False),
        (lambda a, c=2, b=1: 0, False),
        (lambda a, *, b=1: 0, False),
        (lambda a, b=1, *, c: 0, False),
    ],
)
def test_the_comparison_of_signatures_tells_a_break_from_an_addition(now, compatible):
    before = surface.parameters(lambda a, b=1: 0)
    assert takes_the_same_calls(before, surface.parameters(now)) == compatible


def test_documented_functions_and_classes_take_the_same_calls(released):
    now = {}
    for path in released["signatures"]:
        if "." not in path.partition(":")[2]:
            now |= surface.describe_object(path)
    assert [path for path in released["signatures"] if path not in now] == []
    calls = {path: before for path, before in released["signatures"].items() if before is not None}
    assert [path for path in calls if not takes_the_same_calls(calls[path], now[path])] == []


def test_keys_and_options_are_still_there(released):
    now = surface.describe_configs()
    for name, found in released["configs"].items():
        assert set(found) - set(now[name]) == set(), name


def test_commands_keep_their_exit_codes_metrics_and_fields(released):
    now = surface.describe_outputs()
    assert released["exit_codes"].items() <= now["exit_codes"].items()
    for name, fields in released["fields"].items():
        assert set(fields) - set(now["fields"][name]) == set(), name
