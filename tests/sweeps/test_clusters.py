"""Real Ray and real Slurm on two nodes. Each test runs itself again beside a private cluster."""

import functools
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

from running import CARTPOLE, ENVIRONMENT, ROOT, assert_same_run, run, summary

pytestmark = pytest.mark.slow
NODES = ("alpha", "beta")
AVAILABLE = {"ray": find_spec("ray"), "slurm": shutil.which("slurmctld") or shutil.which("sbatch")}
DQN = [sys.executable, "-m", "dqn"]
# After their first iteration, jobs crawl for as long as the file `hold` exists.
HELD = [
    *CARTPOLE,
    "env.id=cluster_envs:Held-v0",
    "runner.total_steps=4000",
    "runner.iteration_steps=500",
]


def on_cluster(kind):
    def decorate(test):
        @functools.wraps(test)
        def wrapped():
            if os.environ.get("TEST_CLUSTER") == kind:
                return test()
            path = [str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"]
            again = [sys.executable, "-m", "pytest", "-q", "-m", "slow"]
            again += [f"{__file__}::{test.__name__}", f"--basetemp={os.getcwd()}/in"]
            subprocess.run(
                [ROOT / "tests/sweeps/isolated.sh", kind, *again],
                env=ENVIRONMENT | {"TEST_CLUSTER": kind, "PATH": os.pathsep.join(path)},
                check=True,
                timeout=1200,
            )

        return pytest.mark.skipif(not AVAILABLE[kind], reason=f"{kind} is not installed")(wrapped)

    return decorate


@contextmanager
def started_on(node, *command):
    command = [Path(os.environ["CLUSTER"], "on"), node, *command]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def ended(process, code=0):
    printed = process.communicate(timeout=400)[0]
    assert process.returncode == code, printed
    return printed


def on(node, *command, code=0):
    with started_on(node, *command) as process:
        return ended(process, code)


def wait_for(condition, process=None):
    """Looks seldom and waits long, as the whole cluster shares this machine's cores."""
    for _ in range(800):
        with suppress(FileNotFoundError):
            if condition():
                return
        assert process is None or process.poll() is None, process.stdout.read()
        time.sleep(0.5)
    pytest.fail("The cluster did not get there in time.")


def cut_the_power(node):
    on(node, "ip", "address", "flush", "dev", "cable")  # so that it closes no connection politely
    first = psutil.Process(int(Path(os.environ["CLUSTER"], f"{node}.pid").read_text()))
    first.kill()  # the kernel then kills every process of the node
    first.wait(60)


def folders():
    return sorted(path.parent for path in Path("outputs/a").glob("*/summary.json"))


def have_saved(count):
    steps = [summary(folder)["saved_step"] for folder in folders()]
    return len(steps) == count and all(steps)


def status_from(node):
    """Returns each run's state and node, as `dqn status` shows them."""
    printed = on(node, *DQN, "status", "runs=outputs/a")
    return sorted(re.findall(r"seed\d-\w+ +(\w+) .* (alpha|beta)\b", printed))


def assert_unbroken(folder):
    seed = re.search(r"seed(\d)", folder.name)[1]
    run(*HELD, f"seed={seed}", f"run_dir=unbroken{seed}")
    assert_same_run(folder, f"unbroken{seed}")
    assert summary(folder)["exact"]


def lose_a_node(launcher):
    Path("hold").touch()
    sweep = [*DQN, "train", f"launcher={launcher}", "name=a", *HELD, "seed=0,1"]
    with started_on("alpha", *sweep) as process:
        wait_for(lambda: have_saved(2), process)
        runs = {summary(folder)["host"]: folder for folder in folders()}
        for node, other in (NODES, NODES[::-1]):
            assert status_from(node) == [("running", "alpha"), ("running", "beta")]
            intruder = on(node, *DQN, "train", f"resume={runs[other]}", "trust=true", code=1)
            assert f"Another process is running in {runs[other].absolute()}, on {other}" in intruder

        cut_the_power("beta")
        # Alpha has room for one job, so the lost one waits for as long as the other is held.
        expected = [("interrupted", "beta"), ("running", "alpha")]
        wait_for(lambda: status_from("alpha") == expected, process)
        Path("hold").unlink()
        assert "Jobs: 2 finished" in ended(process)

    assert [summary(folder)["host"] for folder in folders()] == ["alpha"] * 2
    moved = summary(runs["beta"])["provenance"]
    (restart,) = moved["restarts"]
    assert (moved["host"], restart["host"]) == ("beta", "alpha")
    assert 0 < restart["step"] < 4000
    assert summary(runs["alpha"])["provenance"]["restarts"] == []
    for folder in folders():
        assert_unbroken(folder)


def ask_for_the_gpu(launcher):
    """Only beta declares a GPU. It is not a real one, so a job that gets it fails by name."""
    sweep = [*DQN, "train", f"launcher={launcher}", *HELD, "seed=0,1", "+env.kwargs.report=true"]
    printed = on("alpha", *sweep, "name=a", "device=cuda", code=1)
    assert "Each job asks for one GPU" in printed
    assert printed.count("sees 0 CUDA devices") >= 2
    # The command itself makes the env too, on alpha, where it checks the settings.
    assert set(os.listdir("made")) == {"alpha with GPUs ", "beta with GPUs 0"}
    return sweep


@on_cluster("ray")
def test_ray_finishes_the_jobs_of_a_lost_node_on_the_other():
    lose_a_node("ray")


@on_cluster("slurm")
def test_slurm_finishes_the_jobs_of_a_lost_node_on_the_other():
    lose_a_node("slurm")


@on_cluster("ray")
def test_ray_gives_a_gpu_to_each_cuda_job_or_says_that_it_has_none():
    sweep = ask_for_the_gpu("ray")
    cut_the_power("beta")
    wait_for(lambda: "GPU" not in on("alpha", "ray", "status"))
    assert "the Ray cluster has no GPU" in on("alpha", *sweep, "name=b", "device=cuda", code=1)


@on_cluster("slurm")
def test_slurm_gives_a_gpu_to_each_cuda_job_unless_told_otherwise():
    sweep = ask_for_the_gpu("slurm")
    none = ["hydra.launcher.gpus_per_node=0", "hydra.launcher.exclude=beta"]
    printed = on("alpha", *sweep, "name=b", "device=cuda", *none, code=1)
    assert "the jobs ask for no GPU" in printed
    assert "2 of 2 jobs failed" in printed  # so Slurm ran them, on the node without a GPU


@on_cluster("ray")
def test_ray_saves_on_sigterm_and_the_same_command_finishes_from_the_other_node():
    Path("hold").touch()
    sweep = [*DQN, "train", "launcher=ray", "name=a", *HELD, "seed=0,1,2"]
    with started_on("alpha", *sweep) as process:
        wait_for(lambda: have_saved(2), process)
        (command,) = psutil.Process(process.pid).children()
        command.send_signal(signal.SIGTERM)
        ended(process, 143)
    for node in NODES:
        assert status_from(node) == [("interrupted", "alpha"), ("interrupted", "beta")]
    assert all(summary(folder)["stopped_by"] == "SIGTERM" for folder in folders())

    Path("hold").unlink()
    assert "Jobs: 3 finished" in on("beta", *sweep)
    assert {summary(folder)["provenance"]["hardware"]["cores"] for folder in folders()} == {1}
    assert_unbroken(folders()[0])


@on_cluster("slurm")
def test_slurm_jobs_save_are_requeued_and_go_on():
    def restarts():
        return [summary(folder)["provenance"]["restarts"] for folder in folders()]

    Path("hold").touch()
    with started_on("beta", *DQN, "train", "launcher=slurm", "name=a", *HELD, "seed=0,1") as sweep:
        wait_for(lambda: have_saved(2), sweep)
        warned, preempted = sorted(on("beta", "squeue", "-h", "--array", "--format=%i").split())
        on("beta", "scancel", "--signal=USR2", warned)  # as before a timeout: submitit requeues
        on("beta", "scontrol", "requeue", preempted)  # as in a preemption: SIGTERM, soon SIGKILL
        wait_for(lambda: all(restarts()), sweep)
        Path("hold").unlink()
        ended(sweep)
    for (restart,) in restarts():
        assert 500 < restart["step"] < 4000  # so it saved at the signal, after its first iteration
    assert_unbroken(folders()[0])
