"""Measure whether a step slows down with ten times the replay or ten times the steps.

python benchmarks/scaling.py [SMALL_CAPACITY]

The runs are `env=breakout agent=fast` with epsilon held at 0.9, so that all see the same kind of
screens however much they have learned.
"""

import sys

from harness import advance, learning, memory, speeds_in_turns, verdict

TOLERANCE = 0.10
MEMORY_TOLERANCE = 0.02


def run(capacity):
    explore = ("agent.epsilon.start=0.9", "agent.epsilon.end=0.9")
    full = (f"buffer.capacity={capacity}", f"runner.warmup_steps={capacity}")
    return learning("env=breakout", "agent=fast", "device=cpu", *explore, *full)


def main():
    small = int(sys.argv[1]) if sys.argv[1:] else 20_000
    with run(small) as old:
        resident = []
        for _ in range(9):
            advance(old, small)
            resident.append(memory())
        with run(small) as young, run(10 * small) as large:
            results = speeds_in_turns([young, large, old], steps=160, rounds=60)
    times = [1 / ratio for _, ratio in results]
    names = (f"Replay and steps of {small:,}", "Ten times the replay", "Ten times the steps")
    for name, (speed, _), time in zip(names, results, times, strict=True):
        print(f"{name}: {speed:,.0f} steps a second, {time:.2f} times the time for a step")
    print("MB after each turn of the full ring:", *(f"{size / 1e6:.0f}" for size in resident))
    flat = resident[-1] <= resident[0] * (1 + MEMORY_TOLERANCE)
    verdict(max(times) <= 1 + TOLERANCE and flat, "the same time to within 10%, and flat memory")


if __name__ == "__main__":
    main()
