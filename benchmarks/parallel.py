"""Time a sweep of two jobs side by side, against the same sweep one job after the other."""

import subprocess
import tempfile
import time
from statistics import median

from harness import DQN, verdict

SWEEP = [
    "env=breakout",
    "agent=fast",
    "seed=0,1",
    "runner.total_steps=25_000",
    "runner.eval_episodes=0",
]
LAUNCHERS = {"one after the other": ["-m"], "side by side": ["launcher=joblib"]}
ROUNDS = 3


def seconds(launcher):
    with tempfile.TemporaryDirectory() as folder:
        started = time.monotonic()
        command = [*DQN, "train", *launcher, *SWEEP]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=folder)
        return time.monotonic() - started


def main():
    rounds = [[seconds(launcher) for launcher in LAUNCHERS.values()] for _ in range(ROUNDS)]
    for name, times in zip(LAUNCHERS, zip(*rounds, strict=True), strict=True):
        print(f"{name}: {', '.join(f'{one:.1f}' for one in times)} s")
    ratio = median(apart / together for apart, together in rounds)
    verdict(ratio >= 1, f"side by side at least as fast: {ratio:.2f} times")


if __name__ == "__main__":
    main()
