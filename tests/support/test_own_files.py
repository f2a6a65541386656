"""A command changes only the files that it recorded as its own."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest

from dqn.errors import DqnError
from dqn.support.own_files import RECORD, refuse_others, write_own

FOLDER = Path("paper")


def held():
    return {path.name: path.read_bytes() for path in FOLDER.iterdir() if path.name != RECORD}


def test_its_own_files_are_replaced_and_removed_and_no_others():
    write_own(FOLDER, "report", {"a": b"1", "stale": b"1", "edited": b"1"})
    write_own(FOLDER, "export", {"policy": b"1"})
    (FOLDER / "edited").write_bytes(b"mine")
    (FOLDER / "mine").write_bytes(b"mine")
    write_own(FOLDER, "report", {"a": b"2"}, remove_stale=True)
    assert held() == {"a": b"2", "edited": b"mine", "mine": b"mine", "policy": b"1"}


@pytest.mark.parametrize("name", ["mine", "edited", "link", "policy"])
def test_a_name_that_is_taken_is_refused_and_nothing_is_written(name):
    write_own(FOLDER, "report", {"a": b"1", "edited": b"1", "link": b"1"})
    write_own(FOLDER, "export", {"policy": b"1"})
    (FOLDER / "edited").write_bytes(b"mine")
    (FOLDER / "mine").write_bytes(b"mine")
    (FOLDER / "link").unlink()
    (FOLDER / "link").symlink_to("a")
    before = held()
    with pytest.raises(DqnError, match=f"has {name}, which dqn report did not write"):
        write_own(FOLDER, "report", {"a": b"2", name: b"2"}, remove_stale=True)
    with pytest.raises(DqnError, match=name):
        refuse_others(FOLDER, "report", ["a", name])
    assert held() == before


def test_a_file_of_an_earlier_release_is_taken_over_once():
    FOLDER.mkdir()
    (FOLDER / "a").write_bytes(b"old")
    write_own(FOLDER, "report", {"a": b"new"}, unrecorded=["a"])
    (FOLDER / "a").write_bytes(b"mine")
    with pytest.raises(DqnError):
        write_own(FOLDER, "report", {"a": b"newer"}, unrecorded=["a"])


def test_a_crash_leaves_a_folder_that_can_be_written_again():
    write_own(FOLDER, "report", {"a": b"1", "b": b"1"})

    def only_a(path, content):
        if path.name == "b":
            raise KeyboardInterrupt
        path.write_bytes(content)

    with mock.patch("dqn.support.own_files.write_bytes", only_a), pytest.raises(KeyboardInterrupt):
        write_own(FOLDER, "report", {"a": b"2", "b": b"2"})
    write_own(FOLDER, "report", {"a": b"3", "b": b"3"})
    assert held() == {"a": b"3", "b": b"3"}


def test_writers_take_turns():
    def write(number):
        write_own(FOLDER, "report", dict.fromkeys(["a", "b", f"only{number}"], bytes([number])))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(8)))
    assert held()["a"] == held()["b"]
    write_own(FOLDER, "report", {}, remove_stale=True)
    assert held() == {}
