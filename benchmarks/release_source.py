"""Takes release 0.1.0 from this clone's history, for the benchmarks that compare with it."""

import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

RELEASE = "fc93e04"
ROOT = Path(__file__).resolve().parents[1]


@contextmanager
def release_source():
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield folder
