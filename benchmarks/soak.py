"""Kill one run at random moments, and check that it still ends as the unbroken run does.

python benchmarks/soak.py [--kills 100] [--seed 0]
"""

import argparse
import os
import random
import re
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from dqn.runs.folder import RunFolder

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/helpers"))
from running import assert_same_run, atari, background, episodes, summary, wait_for


def complaints(text):
    """Returns the lines that report trouble. A warm-up this short may rightly see no reward."""
    lines = [line for line in text.splitlines() if "No reward came" not in line]
    return [line for line in lines if re.search("Traceback|Warning|Error", line)]


def half_written(folder):
    return set(folder.rglob(".*.partial"))


def steps_made(folder):
    return summary(folder)["steps"] if RunFolder(folder).summary.exists() else 0


def kill_once(overrides, folder, rng):
    """Starts the run, ends it at a random moment, and says what kind of moment that was."""
    steps_before = steps_made(folder)
    log = RunFolder(folder).log
    banners = log.read_text().count("Protocol") if log.exists() else 0
    moment = rng.choices(["a save", "any time", "SIGTERM"], weights=[5, 4, 1])[0]
    with background(*overrides, f"run_dir={folder}") as process:
        wait_for(lambda: log.read_text().count("Protocol") > banners, process)
        # Restoring can outlast the delay below, so without this the run would stay at one step.
        if rng.random() < 2 / 3:
            wait_for(lambda: steps_made(folder) > steps_before, process)
        time.sleep(rng.uniform(0, 1.5))
        stale = half_written(folder)
        while moment == "a save" and process.poll() is None and not half_written(folder) - stale:
            pass
        assert process.poll() is None, process.stdout.read()
        os.killpg(process.pid, signal.SIGTERM if moment == "SIGTERM" else signal.SIGKILL)
        printed = process.stdout.read()
    assert not complaints(printed), printed
    if moment == "SIGTERM":
        return "SIGTERM"
    return "SIGKILL inside a write" if half_written(folder) - stale else "SIGKILL elsewhere"


def finish(overrides, folder):
    with background(*overrides, f"run_dir={folder}") as process:
        printed = process.stdout.read()
        assert process.wait() == 0, printed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, moments, places = random.Random(options.seed), Counter(), set()
    overrides = [*atari("breakout"), "runner.num_envs=3", "runner.workers=1"]
    overrides += ["runner.iteration_steps=500", "buffer.capacity=2000", f"seed={options.seed}"]

    with tempfile.TemporaryDirectory() as scratch:
        broken, unbroken = Path(scratch, "broken"), Path(scratch, "unbroken")
        endless = [*overrides, "runner.total_steps=1e6", "checkpoint.period_minutes=0.003"]
        for kill in range(options.kills):
            moments[kill_once(endless, broken, rng)] += 1
            places.add(steps := steps_made(broken))
            print(f"{kill + 1}/{options.kills}, at step {steps:,}: {dict(moments)}", flush=True)
        assert len(places) > options.kills / 2, "Most kills met the run at the same few steps."
        budget = f"runner.total_steps={steps_made(broken) + 1000}"
        finish([*overrides, budget], broken)
        finish([*overrides, budget], unbroken)
        assert_same_run(broken, unbroken)
        result = summary(broken)
        assert result["exact"]
        assert not half_written(broken)
        assert not complaints(RunFolder(broken).log.read_text())
        print(
            f"After {options.kills} kills at {len(places)} different steps, in a run of "
            f"{result['steps']:,} steps and {len(episodes(broken))} episodes, "
            "the weights, optimiser, priorities and logs equal the unbroken run's."
        )


if __name__ == "__main__":
    main()
