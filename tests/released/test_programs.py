"""A program written against a release keeps working. Adding is free."""

import importlib
import json
import pkgutil
from pathlib import Path

import pytest

from released import surface

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/surface.json"))
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def released(request):
    return json.loads((request.param / "surface.json").read_text())


def takes_the_same_calls(before, now):
    """The old parameters keep their names, places and defaults, and any new one is optional."""
    old = {name: (kind, default) for name, kind, default in before}
    new = {name: (kind, default) for name, kind, default in now}
    places = [name for name, kind, _ in before if kind in POSITIONAL]
    return (
        places == [name for name, kind, _ in now if kind in POSITIONAL][: len(places)]
        and all(
            name in new and default in (None, new[name][1]) for name, (_, default) in old.items()
        )
        and all(name in old or default or "VAR" in kind for name, (kind, default) in new.items())
    )


@pytest.mark.parametrize(
    ("now", "compatible"),
    [
        (lambda a, b=1: 0, True),
        (lambda a=0, b=1, c=2, *more, d=3: 0, True),
        (lambda a: 0, False),
        (lambda a, b: 0, False),
        (lambda a, b=2: 0, False),
        (lambda x, b=1: 0, False),
        (lambda a, c=2, b=1: 0, False),
        (lambda a, *, b=1: 0, False),
        (lambda a, b=1, *, c: 0, False),
    ],
)
def test_the_comparison_of_signatures_tells_a_break_from_an_addition(now, compatible):
    before = surface.parameters(lambda a, b=1: 0)
    assert takes_the_same_calls(before, surface.parameters(now)) == compatible


def test_every_module_imports_by_its_old_name_with_the_same_objects(released):
    for module_name, names in released["names"].items():
        module = importlib.import_module(module_name)
        for name in names:
            value = getattr(module, name)
            if getattr(value, "__module__", "").startswith("dqn."):  # and no second copy of it
                assert pkgutil.resolve_name(f"{value.__module__}:{value.__name__}") is value


def test_public_functions_and_classes_take_the_same_calls(released):
    now = {}
    for path in released["signatures"]:
        if "." not in path.partition(":")[2]:
            now |= surface.describe_object(path, pkgutil.resolve_name(path))
    assert [path for path in released["signatures"] if path not in now] == []
    calls = {path: before for path, before in released["signatures"].items() if before is not None}
    assert [path for path in calls if not takes_the_same_calls(calls[path], now[path])] == []


def test_keys_keep_their_defaults_and_options_their_recipes(released):
    now = surface.describe_configs()
    for part in ("defaults", "recipes"):
        assert {key: now[part].get(key, "gone") for key in released[part]} == released[part]
    assert set(released["options"]["files"]) <= set(now["options"]["files"])


def test_commands_keep_their_exit_codes_metrics_and_fields(released):
    now = surface.describe_outputs()
    assert released["exit_codes"].items() <= now["exit_codes"].items()
    for name, fields in released["fields"].items():
        assert set(fields) - set(now["fields"][name]) == set(), name
    for name, columns in released["columns"].items():
        assert now["columns"][name][: len(columns)] == columns, name
