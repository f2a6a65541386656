"""Measure the speed of `agent=dqn` on Breakout against that of dense float32 arithmetic.

python benchmarks/arithmetic.py

The yardstick is a trainer that does nothing but the Nature network's multiplications, at the rate
of one large matrix product on the same threads. Ours can pass it by skipping repeated windows.
This has no target.
"""

from functools import partial
from timeit import timeit

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from harness import advance, in_turns, learning

BATCH, STEPS_PER_UPDATE, ACTIONS = 32, 4, 4
MATRIX_SIZE = 3072


def operations_per_step():
    network = nn.Sequential(
        *(nn.Conv2d(4, 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3), nn.Flatten()),
        *(nn.Linear(64 * 7 * 7, 512), nn.Linear(512, ACTIONS)),
    )
    with FlopCounterMode(display=False) as counter:
        network(torch.zeros(STEPS_PER_UPDATE, 4, 84, 84))  # acting
        network(torch.zeros(BATCH, 4, 84, 84))  # the target
        network(torch.zeros(BATCH, 4, 84, 84)).sum().backward()
    return counter.get_total_flops() / STEPS_PER_UPDATE


def operations_per_second(matrix):
    """Times the faster of two libraries, as torch's default is slow on some processors."""
    layouts = [matrix, matrix.to_mkldnn()] if torch.backends.mkldnn.is_available() else [matrix]
    seconds = min(timeit(partial(nn.functional.linear, m, m), number=1) for m in layouts)
    return 2 * len(matrix) ** 3 / seconds


def main():
    work, matrix = operations_per_step(), torch.rand(MATRIX_SIZE, MATRIX_SIZE)
    overrides = ("env=breakout", "agent=dqn", "device=cpu", "runner.warmup_steps=1000")
    with learning(*overrides, "agent.epsilon.start=0.1") as runner:
        measures = [lambda: operations_per_second(matrix) / work, partial(advance, runner, 160)]
        (dense, _), (speed, ratio) = in_turns(measures, rounds=15)
    print(f"{work / 1e9:.2f} GFLOP a step at {dense * work / 1e9:.0f} GFLOP/s: {dense:.0f} steps/s")
    print(f"agent=dqn: {speed:.0f} steps a second, {ratio:.2f} times that")


if __name__ == "__main__":
    main()
