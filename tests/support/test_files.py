"""Replacing a file whole."""

from pathlib import Path

from dqn.runs.folder import RunFolder
from dqn.support.files import replacing, write_text


def test_two_writers_of_one_file_each_publish_their_own_content():
    path = Path("scores.csv")
    with replacing(path) as slow:
        slow.write_text("the first half")
        write_text(path, "quick")
        assert path.read_text() == "quick"
        with slow.open("a") as file:
            file.write(", and the second")
    assert path.read_text() == "the first half, and the second"
    assert list(Path().iterdir()) == [path]


def test_the_longest_name_can_be_written():
    write_text(path := Path("é" * 127), "text")
    assert path.read_text() == "text"


def test_a_trainer_clears_its_own_scratch_files_and_leaves_an_evaluations():
    folder = RunFolder(Path())
    with replacing(folder.evaluation) as theirs:
        theirs.write_text("{}")
        with replacing(folder.latest_policy) as ours:
            ours.touch()
        ours.touch()  # as a kill leaves it
        folder.drop_scratch_files()
        assert (ours.exists(), theirs.exists()) == (False, True)
