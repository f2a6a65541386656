"""Measure the steps a second of `agent=fast` and of an evaluation, against release 0.1.0's.

python benchmarks/release.py [key=value ...]

It needs a clone, from whose history it takes the release. Each side is a process of its own that
runs `release_side.py`, and they take turns. Overrides go to today's side alone.
"""

import os
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from statistics import fmean

from harness import idle_shares, in_turns, verdict
from release_source import ROOT, release_source

TARGET = 2.0
STEPS, ROUNDS = 800, 7


@contextmanager
def side(source, overrides):
    """Yields a function that gives the process a request, and returns its answer."""
    command = [sys.executable, "-P", ROOT / "benchmarks/release_side.py", *overrides]
    environment = os.environ | {"PYTHONPATH": f"{source}{os.pathsep}{source}/benchmarks"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, text=True, **pipes) as process:

        def ask(request):
            print(request, file=process.stdin, flush=True)
            return float(process.stdout.readline() or sys.exit(f"The trainer in {source} failed."))

        yield ask


def compare(release, game):
    overrides = (f"env={game}", "agent=fast", "device=cpu")
    with side(release, overrides) as before, side(ROOT, (*overrides, *sys.argv[1:])) as today:
        sides = {"the release": before, "today": today}
        for ask in sides.values():
            ask(f"train {STEPS}")
        began = {name: ask("cpu") for name, ask in sides.items()}
        measures = [partial(ask, f"train {STEPS}") for ask in sides.values()]
        (old, _), (new, ratio) = in_turns(measures, ROUNDS)
        print(f"{game}: {new:,.0f} against {old:,.0f} steps a second, {ratio:.2f} times")
        for name, ask in sides.items():
            spent, peak = (ask("cpu") - began[name]) / (STEPS * ROUNDS), ask("memory")
            print(
                f"  {name}: the trainer takes {1e3 * spent:.2f} CPU ms a step, {peak / 1e6:.0f} MB"
            )
        for name, ask in sides.items() if game == "pong" else ():
            with idle_shares() as idle:
                speed = ask("evaluate 30")
            print(f"  {name}: 30 episodes at {speed:,.0f} steps a second, {fmean(idle):.0%} idle")
    return ratio


def main():
    with release_source() as release:
        ratios = [compare(release, game) for game in ("pong", "breakout")]
    verdict(min(ratios) >= TARGET, f"{TARGET} times the release")


if __name__ == "__main__":
    main()
