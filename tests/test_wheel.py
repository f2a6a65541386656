"""The package as a user gets it: built into a wheel, and installed away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.util import find_spec
from pathlib import Path

import pytest

from running import CARTPOLE, ROOT

pytestmark = pytest.mark.slow

NEEDED_BESIDE = {"gym": ["env.id=Acrobot-v1"], "rollout": ["agent=pqn"]}
COMPOSE_EACH = """
import sys

from dqn.config.sources import CONF_DIR
from dqn.config.load import load_settings

assert str(CONF_DIR).startswith(sys.prefix), CONF_DIR
for overrides in sys.argv[1:]:
    load_settings(overrides.split())
    print(overrides)
"""
RUN_NOTEBOOK = """
import sys

import nbformat
from nbclient import NotebookClient

notebook = nbformat.read(sys.argv[1], 4)
notebook.cells.append(nbformat.v4.new_code_cell("import dqn; print(dqn.__file__)"))
NotebookClient(notebook, timeout=600, kernel_name="python3").execute()
nbformat.write(notebook, "executed.ipynb")
"""


def call(*command, **options):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["IPYTHONDIR"] = os.getcwd()
    result = subprocess.run(
        command, capture_output=True, text=True, env=environment, timeout=900, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """An environment with the wheel. It borrows its dependencies from this one."""
    folder = tmp_path_factory.mktemp("wheel")
    source, prefix = folder / "source", folder / "environment"
    for name in ("dqn", "conf"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    venv.create(prefix, with_pip=True, symlinks=True)
    pip = [prefix / "bin/python", "-m", "pip"]
    call(*pip, "wheel", "--no-deps", "--wheel-dir", folder, source, cwd=folder)
    shutil.rmtree(source)
    call(*pip, "install", "--no-deps", *folder.glob("*.whl"), cwd=folder)
    # Python does not read the .pth files of a folder added so, which keeps the checkout out.
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": prefix}))
    borrowed = [path for path in sys.path if Path(path).name == "site-packages"]
    (packages / "dependencies.pth").write_text("\n".join(borrowed))
    return prefix


def test_the_wheel_has_every_file_of_the_package(installed):
    (package,) = installed.glob("lib/*/site-packages/dqn")
    for source, copy in ((ROOT / "dqn", package), (ROOT / "conf", package / "conf")):
        files = [p for p in source.rglob("*.*") if "__pycache__" not in p.parts]
        assert files
        assert [p for p in files if not (copy / p.relative_to(source)).is_file()] == []


def test_each_packaged_option_composes(installed):
    options = []
    for path in sorted(ROOT.glob("conf/*/*.yaml")):
        group, name = path.parent.name, path.stem
        if group == "tuning":  # the pair of an env and an agent chooses these
            options.append("env={} agent={}".format(*name.split("_", 1)))
        else:
            options.append(" ".join([*NEEDED_BESIDE.get(path.stem, []), f"{group}={name}"]))
    if not find_spec("ray"):  # its launcher's own config comes with the extra
        options.remove("launcher=ray")
    printed = call(installed / "bin/python", "-c", COMPOSE_EACH, *options)
    assert printed.splitlines() == options
    assert len(options) > 25


def test_the_installed_command_trains_and_reports(installed):
    command = installed / "bin/dqn"
    call(command, "train", *CARTPOLE, "run_dir=run")
    call(command, "evaluate", "checkpoint=run", "episodes=1")
    call(command, "report", "runs=run", "output=report")
    assert "CartPole" in next(Path("report").glob("*.html")).read_text()


def test_the_tour_runs(installed):
    shutil.copy(ROOT / "examples/tour.ipynb", ".")
    call(installed / "bin/python", "-c", RUN_NOTEBOOK, "tour.ipynb")
    *_, last, added = json.loads(Path("executed.ipynb").read_text())["cells"]
    assert added["outputs"][0]["text"][0].startswith(str(installed))
    assert "data:image/" in "".join(last["outputs"][-1]["data"]["text/html"])  # the film
