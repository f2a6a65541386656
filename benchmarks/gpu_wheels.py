"""Download all that `make gpu` needs besides torch, for a Linux machine that has no network.

python benchmarks/gpu_wheels.py FOLDER [--python VERSION] [--machine ARCHITECTURE]
"""

import argparse
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
OLDEST_GLIBC, NEWEST_GLIBC = 17, 28


def pip(*arguments):
    command = [sys.executable, "-m", "pip", *arguments, "--quiet"]
    subprocess.run([*command, f"--constraint={ROOT / 'constraints.txt'}"], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--python", default="3.12")
    parser.add_argument("--machine", default="x86_64")
    options = parser.parse_args()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = [*project["build-system"]["requires"], *project["project"]["dependencies"]]
    tags = [f"manylinux_2_{minor}" for minor in range(OLDEST_GLIBC, NEWEST_GLIBC + 1)]
    download = [
        *("download", f"--dest={options.folder}", f"--find-links={options.folder}"),
        *("--only-binary=:all:", f"--python-version={options.python}"),
        *(f"--platform={tag}_{options.machine}" for tag in (*tags, "manylinux2014")),
    ]
    # Hydra's parser is published as source alone, which pip will not fetch for another machine.
    pip("wheel", "--no-deps", f"--wheel-dir={options.folder}", "antlr4-python3-runtime==4.9.*")
    pip(*download, "pytest", "pytest-xdist", *(n for n in needed if not n.startswith("torch")))
    pip(*download, "--no-deps", *project["project"]["optional-dependencies"]["bench"])
    print(f"Copy this checkout with {options.folder}, and run: make gpu WHEELS={options.folder}")


if __name__ == "__main__":
    main()
