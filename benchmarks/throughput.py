"""Measure the steps a second of `agent=dqn` on Breakout, against Stable-Baselines3 at its best.

python benchmarks/throughput.py [--quick]

Both make one update of the Nature network on 32 transitions for each 4 steps, after a short
warm-up, and each run is a new process. The default schedule begins at epsilon 1, where neither
needs its network to act, so there is a second comparison at epsilon 0.1. `--quick` makes fewer
rounds, and tries only the peer's last set-up, which may not be its best.
Then `agent=sprint` is set beside the bare emulator, which plays at random on one core.
"""

import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from ale_py import ALEInterface, roms

from harness import advance, in_new_process, in_turns, learning, verdict

ROUNDS, QUICK_ROUNDS = 5, 2
WARMUP, STEPS, TRIAL_STEPS = 1_000, 800, 480
SPRINT_STEPS, SPRINT_SETTLING_STEPS = 4_000, 30_000  # until epsilon has fallen
# Each setup gives the envs, the threads, and whether each env has a process
PEER_SETUPS = [(1, 2, 0), (4, 2, 0), (8, 2, 0), (16, 2, 0), (4, 1, 1), (4, 2, 1)]


def peer(setup, epsilon, steps=STEPS):
    command = [
        sys.executable,
        Path(__file__).with_name("sb3_dqn.py"),
        *setup,
        WARMUP,
        steps,
        epsilon,
    ]
    untuned = {name: value for name, value in os.environ.items() if name != "GOMP_SPINCOUNT"}
    done = subprocess.run(list(map(str, command)), env=untuned, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stderr}\nThe peer failed. To install it: pip install -e '.[bench]'")
    return float(done.stdout.split()[-1])


def ours(epsilon):
    overrides = ["env=breakout", "agent=dqn", "device=cpu", f"runner.warmup_steps={WARMUP}"]
    with learning(*overrides, f"agent.epsilon.start={epsilon}") as runner:
        return advance(runner, 2 * STEPS)


def bare_emulator(ale, actions):
    began = time.perf_counter()
    for action in actions:
        for _ in range(4):
            ale.act(action)
        if ale.game_over():
            ale.reset_game()
    return len(actions) / (time.perf_counter() - began)


def sprint_against_emulator(rounds):
    ale = ALEInterface()
    ale.loadROM(roms.get_rom_path("breakout"))
    actions = np.random.default_rng(0).choice(ale.getMinimalActionSet(), SPRINT_STEPS).tolist()
    with learning("env=breakout", "agent=sprint", "device=cpu") as runner:
        advance(runner, SPRINT_SETTLING_STEPS)
        sides = [partial(bare_emulator, ale, actions), partial(advance, runner, SPRINT_STEPS)]
        (bare, _), (speed, ratio) = in_turns(sides, rounds)
    print(f"agent=sprint: {speed:,.0f} against the bare emulator's {bare:,.0f} ({ratio:.2f})")


def main():
    quick = "--quick" in sys.argv
    setups, rounds = (PEER_SETUPS[-1:], QUICK_ROUNDS) if quick else (PEER_SETUPS, ROUNDS)
    trials = {setup: peer(setup, 1, TRIAL_STEPS) for setup in setups}
    for (envs, threads, subprocesses), speed in trials.items():
        kind = "SubprocVecEnv" if subprocesses else "DummyVecEnv"
        print(f"Stable-Baselines3, {envs} envs in a {kind}, {threads} threads: {speed:.0f}")
    best, ratios = max(trials, key=trials.get), []
    for epsilon in (1, 0.1):
        sides = (partial(in_new_process, ours, epsilon), partial(peer, best, epsilon))
        our_speeds, peer_speeds = zip(
            *([side() for side in sides] for _ in range(rounds)), strict=True
        )
        ratios.append(median(our_speeds) / median(peer_speeds))
        print(f"Epsilon {epsilon}: {ratios[-1]:.2f} times")
        for name, speeds in (("agent=dqn", our_speeds), ("Stable-Baselines3", peer_speeds)):
            print(f"  {name}: median {median(speeds):.0f} of", *(f"{s:.0f}" for s in speeds))
    sprint_against_emulator(3 * rounds)
    verdict(min(ratios) > 1, "faster than Stable-Baselines3")


if __name__ == "__main__":
    main()
