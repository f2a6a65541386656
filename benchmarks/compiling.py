"""Measure what the fused path adds to a run's start, with its kernels cached and without.

python benchmarks/compiling.py

Each run is a new process that ends after its first updates, by when it has used every kernel.
"""

import os
import subprocess
import tempfile
import time
from functools import partial

from harness import DQN, in_turns, verdict

TARGET_SECONDS = 1.0
BRIEF = [
    *("env=breakout", "agent=fast", "device=cpu"),
    *("runner.warmup_steps=160", "runner.total_steps=192", "runner.eval_episodes=0"),
]


def seconds(cache, fused):
    with tempfile.TemporaryDirectory() as folder:
        command = [*DQN, "train", *BRIEF, f"runner.fused={fused}", f"run_dir={folder}"]
        environment, began = os.environ | {"NUMBA_CACHE_DIR": cache}, time.perf_counter()
        subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - began


def main():
    with tempfile.TemporaryDirectory() as cache:
        cold = seconds(cache, True)
        measures = [partial(seconds, cache, fused) for fused in (False, True)]
        (plain, _), (warm, _) = in_turns(measures, rounds=3)
    print(f"Plain: {plain:.1f} s. Fused: {warm:.1f} s from the cache, and {cold:.1f} s without it.")
    verdict(warm - plain <= TARGET_SECONDS, "a warm start grows by at most a second")


if __name__ == "__main__":
    main()
