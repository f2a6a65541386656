"""Measure the seconds from the command to the first env step.

python benchmarks/startup.py

Each run has a budget of one step, and the clock stops when it prints that step's statistics.
"""

import subprocess
import tempfile
import time
from statistics import median

from harness import DQN, verdict

TARGET_SECONDS = 5.0


def seconds(agent):
    overrides = ["env=breakout", f"agent={agent}", "runner.total_steps=1", "runner.eval_episodes=0"]
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        with subprocess.Popen(
            [*DQN, "train", *overrides, f"run_dir={folder}"],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as process:
            stamps = [time.perf_counter() for line in process.stdout if b"[Iteration 0]" in line]
    return stamps[0] - began


def main():
    medians = []
    for agent in ("dqn", "fast"):
        runs = [seconds(agent) for _ in range(5)]
        medians.append(median(runs))
        print(f"agent={agent}: median {medians[-1]:.1f} s of", *(f"{run:.1f}" for run in runs))
    verdict(max(medians) <= TARGET_SECONDS, "5 s to the first step")


if __name__ == "__main__":
    main()
