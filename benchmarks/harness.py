"""The benchmarks share these helpers, which build real runners, time them and give a verdict."""

import multiprocessing
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

import psutil

from dqn.config.load import load_settings
from dqn.training.build import build_runner
from dqn.training.checks import canonical, make_plan

DQN = (sys.executable, "-m", "dqn")
SETTLING_UPDATES = 20


@contextmanager
def started(*overrides):
    """Yields the runner of `dqn train OVERRIDES` at step 0. It never saves or evaluates."""
    plan = make_plan(canonical(load_settings(overrides)))
    with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
        runner = build_runner(plan.settings, plan.spec, plan.resources, Path(folder), cleanup)
        if plan.warm_start:
            plan.warm_start.apply(runner.agent, plan.settings, plan.spec)
        runner.start()
        yield runner


@contextmanager
def learning(*overrides):
    """Yields that runner a few updates past its warm-up."""
    with started(*overrides) as runner:
        while runner.agent.updates < SETTLING_UPDATES:
            runner.step()
        yield runner


def train_on_one_core(folder, *overrides):
    """Trains quietly, so that one run can share the machine with others. It resumes `folder`."""
    one_core = ["runner.threads=1", "runner.workers=0", f"run_dir={folder}"]
    subprocess.run([*DQN, "train", *overrides, *one_core], check=True, stdout=subprocess.DEVNULL)


def advance(runner, steps):
    """Trains for about `steps` steps, and returns the steps a second."""
    first, began = runner.progress.steps, time.perf_counter()
    while runner.progress.steps < first + steps:
        runner.step()
    return (runner.progress.steps - first) / (time.perf_counter() - began)


def in_turns(measures, rounds):
    """Returns each measure's median, and its median ratio to the first one within a round.

    Taking turns lets a machine's drift hit all of them alike.
    """
    table = [[measure() for measure in measures] for _ in range(rounds)]
    return [
        (median(row[column] for row in table), median(row[column] / row[0] for row in table))
        for column in range(len(measures))
    ]


def speeds_in_turns(runners, steps, rounds):
    return in_turns([partial(advance, runner, steps) for runner in runners], rounds)


def memory(field="VmRSS"):
    """Returns the bytes that Linux reports for this process under `field`."""
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


@contextmanager
def idle_shares():
    """Yields a list, which afterwards holds the share of the time that each core was idle."""
    shares, before, began = [], psutil.cpu_times(percpu=True), time.perf_counter()
    yield shares
    pairs = zip(before, psutil.cpu_times(percpu=True), strict=True)
    shares += [(now.idle - then.idle) / (time.perf_counter() - began) for then, now in pairs]


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def verdict(met, target):
    print(f"{'Met' if met else 'Missed'}: {target}.")
    sys.exit(0 if met else 1)
