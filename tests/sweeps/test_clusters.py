"""Real Ray and real Slurm. Each test runs itself again inside a private cluster."""

import functools
import os
import shutil
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from running import CARTPOLE, ROOT, assert_same_run, background, cli, run, summary, wait_for

pytestmark = pytest.mark.slow
LONG = [*CARTPOLE, "runner.total_steps=12_000", "runner.iteration_steps=12_000"]
AVAILABLE = {"ray": find_spec("ray"), "slurm": shutil.which("slurmctld") or shutil.which("sbatch")}


def on_cluster(kind):
    def decorate(test):
        @functools.wraps(test)
        def wrapped():
            if os.environ.get("TEST_CLUSTER") == kind:
                return test()
            path = [str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"]
            again = [
                sys.executable,
                "-m",
                "pytest",
                "-q",
                "-m",
                "slow",
                f"{__file__}::{test.__name__}",
            ]
            subprocess.run(
                [ROOT / "tests/sweeps/isolated.sh", kind, *again, f"--basetemp={os.getcwd()}/in"],
                env=os.environ | {"TEST_CLUSTER": kind, "PATH": os.pathsep.join(path)},
                check=True,
                timeout=600,
            )

        return pytest.mark.skipif(not AVAILABLE[kind], reason=f"{kind} is not installed")(wrapped)

    return decorate


def folders():
    return sorted(path.parent for path in Path("outputs/a").glob("*/summary.json"))


def have_played(count):
    logs = [folder / "episodes.csv" for folder in folders()]
    return len(logs) == count and all(log.stat().st_size > 600 for log in logs)


@on_cluster("ray")
def test_ray_saves_on_sigterm_and_the_same_command_finishes():
    sweep = ["launcher=ray", "name=a", *LONG, "seed=0,1,2"]
    with background(*sweep) as process:
        wait_for(lambda: have_played(2), process)
        process.send_signal(signal.SIGTERM)
        printed = process.communicate(timeout=120)[0]
    assert process.returncode == 143, printed
    assert [summary(folder)["status"] for folder in folders()] == ["interrupted"] * 2
    assert all(summary(folder)["saved_step"] > 0 for folder in folders())

    finished = cli(*sweep)
    assert "Jobs: 3 finished" in finished.stdout, finished.stderr
    assert {summary(folder)["provenance"]["hardware"]["cores"] for folder in folders()} == {1}
    run(*LONG, "run_dir=unbroken")
    assert_same_run(folders()[0], "unbroken")


@on_cluster("slurm")
def test_slurm_jobs_save_are_requeued_and_go_on():
    def slurm(*command):
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()

    with background("launcher=slurm", "name=a", *LONG, "seed=0,1") as process:
        wait_for(lambda: have_played(2), process)
        warned, preempted = sorted(slurm("squeue", "--noheader", "--array", "--format=%i"))
        slurm("scancel", "--signal=USR2", warned)  # as before a timeout: submitit requeues
        slurm("scontrol", "requeue", preempted)  # as in a preemption: SIGTERM, and soon SIGKILL
        printed = process.communicate(timeout=400)[0]
    assert process.returncode == 0, printed
    for folder in folders():
        (restart,) = summary(folder)["provenance"]["restarts"]
        assert 0 < restart["step"] < 12_000
    run(*LONG, "run_dir=unbroken")
    assert_same_run(folders()[0], "unbroken")
