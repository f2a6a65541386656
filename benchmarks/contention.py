"""Measure the throughput that is left beside one other busy process.

python benchmarks/contention.py
"""

import signal
import subprocess
import sys

from harness import advance, in_turns, learning, verdict

TARGET = 0.40


def share_left(agent, steps, busy):
    def speed(signal_number):
        busy.send_signal(signal_number)
        return advance(runner, steps)

    busy.send_signal(signal.SIGSTOP)
    overrides = ("env=breakout", f"agent={agent}", "device=cpu", "runner.warmup_steps=2000")
    with learning(*overrides) as runner:
        measures = [lambda: speed(signal.SIGSTOP), lambda: speed(signal.SIGCONT)]
        (quiet, _), (beside, ratio) = in_turns(measures, rounds=5)
    print(f"agent={agent}: {beside:,.0f} steps a second, against {quiet:,.0f} ({ratio:.0%})")
    return ratio


def main():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            shares = [share_left("dqn", 240, busy), share_left("fast", 1600, busy)]
        finally:
            busy.kill()
    verdict(min(shares) >= TARGET, "40% of the quiet throughput")


if __name__ == "__main__":
    main()
