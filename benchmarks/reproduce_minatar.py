"""Train `dqn` and `dueling` on MinAtar with published settings, and print both sides' scores.

python benchmarks/reproduce_minatar.py [--games Asterix] [--jobs 2]

A score is the mean of 1,000 episodes at epsilon 0.01, after 1M steps. Results are kept in
outputs/reproduce_minatar, so a stopped benchmark goes on where it was.
"""

import argparse
import json
import math
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean

from dqn import api

from harness import train_on_one_core, verdict

FOLDER, SEEDS, AGENTS = Path("outputs/reproduce_minatar"), range(3), ("dqn", "dueling")
# From github.com/brett-daley/reg-duel-q, commit f7a2946: both agents' means over 30 seeds, and
# DQN's deviation between seeds.
PUBLISHED = {
    "Asterix": (24.7, 13.8, 3.0),
    "Breakout": (16.4, 18.4, 3.1),
    "Freeway": (55.5, 57.3, 1.9),
    "Seaquest": (18.0, 15.3, 9.9),
    "SpaceInvaders": (80, 92, 13.2),
}


def measure(game, agent, seed):
    folder = FOLDER / f"{game}-{agent}-{seed}"
    if not (kept := folder.with_suffix(".json")).exists():
        chosen = f"env=minatar env.id=MinAtar/{game}-v1 agent={agent} experiment=minatar"
        train_on_one_core(folder, *chosen.split(), f"seed={seed}")
        episodes = api.load_policy(folder, trust=True).evaluate(1_000, epsilon=0.01)
        kept.write_text(json.dumps(fmean(episode.score for episode in episodes)))
    return json.loads(kept.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--games", nargs="+", choices=PUBLISHED, default=list(PUBLISHED))
    parser.add_argument("--jobs", type=int, default=2)
    arguments, agrees = parser.parse_args(), []
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        jobs = {
            (game, agent): [pool.submit(measure, game, agent, seed) for seed in SEEDS]
            for game in arguments.games
            for agent in AGENTS
        }
        for (game, agent), seeds in jobs.items():
            scores, published = [job.result() for job in seeds], PUBLISHED[game]
            mean, error = published[AGENTS.index(agent)], published[2] / math.sqrt(len(SEEDS))
            agrees.append(abs(fmean(scores) - mean) <= 3 * error)
            listed = ", ".join(f"{score:.3g}" for score in scores)
            print(f"| {game} | `{agent}` | {listed} | {fmean(scores):.3g} | {mean} |", flush=True)
    verdict(all(agrees), "each mean is within three standard errors of the published one")


if __name__ == "__main__":
    main()
