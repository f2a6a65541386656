"""`episodes.csv` after a spreadsheet has had it."""

import re
from pathlib import Path

import pytest

from dqn.errors import DamagedFileError
from dqn.runs.episodes import HEADER, read_episodes

from running import CARTPOLE, episodes, run

TEXT = (
    HEADER
    + "train,950,1.50,-21.0,950,0\ntrain,12000,1234.25,1250.5,27000,1\neval,12000,1240.00,3.0,8,0\n"
)
ROWS = [
    ("train", 950, 1.5, -21, 950, 0),
    ("train", 12000, 1234.25, 1250.5, 27000, 1),
    ("eval", 12000, 1240, 3, 8, 0),
]


def german(text):
    return text.replace(",", ";").replace(".", ",")


def read(content, **options):
    Path("e.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_episodes(Path("e.csv"), **options).tolist()


@pytest.mark.parametrize(
    "saved",
    [
        TEXT,
        TEXT.strip(),
        TEXT.replace(",0\n", ",0.0\n").replace("950", "950.0"),
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace(",", "\t").encode("utf-16"),
        german(TEXT),
        "sep=;\n" + german(TEXT).replace("12000", "12.000"),
        TEXT.replace("12000", '"12,000"').replace("1250.5", '"1,250.50"'),
        re.sub(r"[^,\n]+", r'"\g<0>"', TEXT),
        TEXT.replace(",0\n", ",FALSE\n").replace(",1\n", ",TRUE\n") + ",,,,,\n",
        "".join(",".join(reversed(line.split(","))) + ",note\n" for line in TEXT.splitlines()),
        HEADER + "".join(sorted(TEXT.splitlines(keepends=True)[1:])),
    ],
)
def test_it_reads_the_same(saved):
    assert read(saved) == ROWS


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (TEXT.replace("12000", "1.2E+04"), "line 3: the step '1.2E+04' was rounded"),
        (
            german(TEXT).replace("1,50", "Jan 50"),
            "line 2: the seconds 'Jan 50' is not a number",
        ),
        (german(HEADER) + "train;1;2;1.500;4;0\n", "decimal mark or a thousands separator"),
        (TEXT.replace(".", ","), "line 2: it has 8 cells"),
        (TEXT.replace("3.0", "1.23E+06"), "the score '1.23E+06' was rounded"),
        pytest.param(TEXT + '"' + 200_000 * "x", "line 5: it is not CSV", id="a stray quote"),
        (TEXT.replace("3.0", "#####"), "is not a number"),
        (TEXT.replace("3.0", "nan"), "is not a number"),
        (TEXT.replace("score", "points"), "lacks the column score"),
        (TEXT[:-6], "line 4: it has 4 cells"),
        (b"PK\x03\x04\x81\x8d and so on", "not CSV"),
    ],
)
def test_or_names_the_cause(saved, cause):
    with pytest.raises(DamagedFileError, match=re.escape(cause)):
        read(saved)


def test_a_leading_zero_is_no_group_of_thousands():
    assert read(german(HEADER) + "train;5;1.250;-0.125;5;0\n")[0][3] == -0.125


def test_a_live_run_may_have_half_a_line():
    assert read(TEXT[:-6], still_written=True) == ROWS[:2]


def test_a_resume_writes_on_in_its_own_dialect():
    run(*CARTPOLE, "run_dir=unbroken")
    run(*CARTPOLE, "run_dir=run", "runner.total_steps=400")
    path = Path("run/episodes.csv")
    path.write_text(german(path.read_text()), encoding="utf-16")
    run("resume=run", "runner.total_steps=600")
    assert episodes("run") == episodes("unbroken")
