"""Train `agent=sprint`, score it along the way, and print the table of docs/performance.md.

python benchmarks/scores.py [--games breakout] [--seeds 0] [--most-steps 400000] [--jobs 2]

A score is the policy's mean over 30 episodes. Each run takes one core, and learns what it would on
two. Runs and results are kept in outputs/scores, so a stopped benchmark goes on where it was.
Delete that folder after a change to the code. `dqn report runs=outputs/scores` draws the curves.
"""

import argparse
import json
import math
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

from dqn import api

from harness import train_on_one_core, verdict

FOLDER, EPISODES = Path("outputs/scores"), 30
# The training scores of Dopamine's DQN at 10M frames. No tuning may use these games.
ATARI5 = {
    "battle_zone": 15_395,
    "double_dunk": -18,
    "name_this_game": 5_553,
    "phoenix": 4_229,
    "qbert": 1_244,
}


class Row(NamedTuple):
    game: str
    steps: int
    seeds: int  # from 0; tuning has used those from 100 up
    goal: float
    summary: Callable = min  # of the seeds' scores, which must reach the goal


def all_but_a_tenth(scores):
    return sorted(scores)[len(scores) // 10]


ROWS = [
    Row("breakout", 200_000, 10, 30.5, all_but_a_tenth),
    Row("breakout", 400_000, 10, 30.5),  # `make train`
    Row("breakout", 1_300_000, 3, 150, median),
    Row("breakout", 3_700_000, 1, 300),
    Row("pong", 700_000, 3, 14.6),
    *(Row(game, 700_000, 2, score, fmean) for game, score in ATARI5.items()),
]


def measure(game, seed, steps):
    folder = FOLDER / f"{game}-seed{seed}"
    if not (kept := FOLDER / f"{folder.name}-{steps}.json").exists():
        task = f"env={game} agent=sprint seed={seed} runner.total_steps={steps} device=cpu"
        train_on_one_core(folder, *task.split(), "runner.eval_episodes=0")
        summary = api.load_run(folder).summary
        assert summary["steps"] < steps + 100, f"{folder} is past step {steps}. Delete it."
        score = fmean(one.score for one in api.load_policy(folder).evaluate(EPISODES, workers=0))
        kept.write_text(json.dumps({"score": score, "minutes": summary["seconds"] / 60}))
    return json.loads(kept.read_text())


def measure_run(game, seed, rows):
    """One run serves all the rows of its game."""
    mine = [row for row in rows if row.game == game and seed < row.seeds]
    return {row: measure(game, seed, row.steps) for row in mine}


def report(row, results):
    """Prints one line of the table, and returns whether the row meets its goal."""
    scores, minutes = [one["score"] for one in results], median(one["minutes"] for one in results)
    listed = ", ".join(f"{score:,.{0 if abs(score) >= 100 else 1}f}" for score in scores)
    print(f"| {row.game} | {row.steps:,} | {minutes:.0f} | {listed} |", flush=True)
    return row.summary(scores) >= row.goal


def main():
    games = [*dict.fromkeys(row.game for row in ROWS)]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--games", nargs="+", choices=games, default=games)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(10))
    parser.add_argument("--most-steps", type=int, default=math.inf)
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    rows = [row for row in ROWS if row.steps <= arguments.most_steps]
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        jobs = [
            pool.submit(measure_run, game, seed, rows)
            for game in arguments.games
            for seed in arguments.seeds
        ]
        runs = [job.result() for job in jobs]
    results = {row: [run[row] for run in runs if row in run] for row in rows}
    met = [report(row, found) for row, found in results.items() if found]
    verdict(all(met), "every row reaches its score")


if __name__ == "__main__":
    main()
