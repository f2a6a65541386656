"""Train each agent under `experiment=short`, and set its score beside random play's.

python benchmarks/family.py [AGENT ...]

Runs go to `outputs/family`, one core each. They are resumed or skipped, so delete that folder to
measure anew. A score is the mean of the training episodes that ended in the run's last quarter.
"""

import csv
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean, stdev

import numpy as np

from dqn.support.hardware import usable_cores

from harness import started, train_on_one_core, verdict

FOLDER = Path("outputs/family")
AGENTS = "dqn double dueling per c51 qr iqn mdqn rainbow der drq pqn btr".split()  # noqa: SIM905
STEPS = 60_000
RANDOM_STEPS = 20_000
LONGER = {"btr": 100_000, "double": 180_000, "dueling": 180_000, "pqn": 300_000}
FACTOR = 3  # times random play's score


def train(agent):
    steps, folder = LONGER.get(agent, STEPS), FOLDER / agent
    task = ["env=breakout", "experiment=short", f"agent={agent}", f"runner.total_steps={steps}"]
    train_on_one_core(folder, *task)
    with (folder / "episodes.csv").open() as file:
        return steps, [(int(row["step"]), float(row["score"])) for row in csv.DictReader(file)]


def row(name, steps, scores):
    error = stdev(scores) / len(scores) ** 0.5
    print(f"| {name} | {steps:,} | {fmean(scores):.1f} ± {error:.1f} | {len(scores)} |")
    return fmean(scores)


def main():
    agents = sys.argv[1:] or AGENTS
    with ThreadPoolExecutor(usable_cores()) as pool:
        runs = dict(zip(agents, pool.map(train, agents), strict=True))
    print("| Agent | Steps | Score | Episodes |\n|---|---|---|---|")
    random = row("random play", RANDOM_STEPS, random_scores())
    means = [
        row(f"`{agent}`", steps, [score for step, score in episodes if step > 0.75 * steps])
        for agent, (steps, episodes) in runs.items()
    ]
    verdict(min(means) >= FACTOR * random, f"each agent at {FACTOR} times random play's score")


def random_scores():
    with started("env=breakout", "runner.num_envs=1") as runner:
        rng, scores = np.random.default_rng(0), []
        for actions in rng.integers(runner.envs.spec.num_actions, size=(RANDOM_STEPS, 1)):
            scores += [episode.score for episode in runner.envs.step(actions).episodes]
    return scores


if __name__ == "__main__":
    main()
