"""Measure what each part of `agent=sprint` is worth, by steps.

python benchmarks/ablation.py [GAME ...]

Seeds differ by more than most parts are worth, so leaving out one part at a time would need far too
many runs. This is a fractional factorial design instead (Box and Hunter, 1961). Each of 16 runs has
a seed of its own, each part is on in 8 of them, and no pair of parts can pass for a single one. A
part's worth is the mean score with it, less the mean without.

Runs go to `outputs/ablation`, one core each. They are resumed or skipped, so delete that folder to
measure anew. This has no target.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np

from dqn import api
from dqn.support.hardware import usable_cores

from harness import train_on_one_core

FOLDER = Path("outputs/ablation")
GAMES = {
    "pong": "env=pong preprocessing=nature runner.total_steps=150_000",
    "breakout": "env=breakout runner.total_steps=300_000",
}
# How each part is taken out. All but the last go back to the value of `agent=fast`.
WITHOUT = {
    "HL-Gauss for C51": "agent.network.head=c51",
    "no noisy layers": "agent.network.noisy=true",
    "half the learning rate": "agent.optimizer.learning_rate=1e-3",
    "a shrinking n": "agent.horizon.start_n_step=null agent.n_step=4",
    "a rising gamma": "agent.horizon.start_gamma=null agent.gamma=0.98",
    "sharper priorities": "buffer.priority_exponent=0.5",
    "rising importance weights": "buffer.importance_end=0.4",
    "the averaged policy": "agent.policy_average_updates=1",
}
DESIGN = np.array(
    [
        (a, b, c, d, b ^ c ^ d, a ^ c ^ d, a ^ b ^ c, a ^ b ^ d)
        for a, b, c, d in product((True, False), repeat=4)
    ]
)
EPISODES = 10


def train(game, seed):
    folder = FOLDER / f"{game}-seed{seed}"
    removed = [text for text, on in zip(WITHOUT.values(), DESIGN[seed], strict=True) if not on]
    task = " ".join(["agent=sprint", GAMES[game], *removed]).split()
    scoring = ["runner.eval_episodes=0", f"runner.final_eval_episodes={EPISODES}"]
    train_on_one_core(folder, *task, *scoring, f"seed={seed}")
    return api.load_run(folder).summary["eval_score"]


def worths(scores):
    """Returns each part's worth, and a standard error from what the parts leave unexplained."""
    factors = np.column_stack([np.ones(len(DESIGN)), DESIGN])
    fitted, (unexplained,), rank, _ = np.linalg.lstsq(factors, scores)
    return fitted[1:], 2 * np.sqrt(unexplained / (len(DESIGN) - rank) / len(DESIGN))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", help=f"of {', '.join(GAMES)}; all by default")
    games = parser.parse_args().games or list(GAMES)
    if unknown := set(games) - set(GAMES):
        parser.error(f"there is no game {unknown.pop()}. Choose from {', '.join(GAMES)}.")
    for game in games:
        with ThreadPoolExecutor(usable_cores()) as pool:
            scores = list(pool.map(train, [game] * len(DESIGN), range(len(DESIGN))))
        values, error = worths(scores)
        print(f"\nThe scores on {game}, by seed:", ", ".join(f"{score:.1f}" for score in scores))
        print(f"\n| Part | Worth, with a standard error of {error:.1f} |\n|---|--:|")
        for part, value in zip(WITHOUT, values, strict=True):
            print(f"| {part} | {value:+.1f} |")


if __name__ == "__main__":
    main()
