"""Train `agent=spr` beside the same run with the SPR weight at 0, and draw both curves.

python benchmarks/spr.py [--game GAME] [--steps STEPS] [--plot FILE]

The two runs go to `outputs/spr`, one core each. They are resumed or skipped, so delete that folder
to measure anew. At 20,000 steps the longer one takes about two hours.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from dqn import api

from harness import train_on_one_core

FOLDER = Path("outputs/spr")
WEIGHTS = (5, 0)
FULL_RUN_STEPS = 98_000  # after the warm-up
WINDOW_EPISODES = 10


def train(weight, options):
    folder = FOLDER / f"{options.game}-weight{weight}"
    task = [f"env={options.game}", "agent=spr", "preprocessing=nature"]
    budget = [f"runner.total_steps={options.steps}", "runner.iteration_steps=5000"]
    rest = [f"agent.loss_terms.spr.weight={weight}", "runner.eval_episodes=10"]
    train_on_one_core(folder, *task, *budget, *rest)
    return api.load_run(folder)


def draw(axes, run, label):
    episodes = run.episodes()
    training, evaluations = (episodes[episodes["phase"] == phase] for phase in ("train", "eval"))
    scores = training["score"]
    recent = [scores[max(0, i + 1 - WINDOW_EPISODES) : i + 1].mean() for i in range(len(scores))]
    (line,) = axes.plot(training["step"], recent, label=label)
    steps = np.unique(evaluations["step"])
    means = [evaluations["score"][evaluations["step"] == step].mean() for step in steps]
    axes.plot(steps, means, "o", color=line.get_color())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", default="breakout")
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--plot", type=Path, default=FOLDER / "curves.png")
    options = parser.parse_args()
    with ThreadPoolExecutor(len(WEIGHTS)) as pool:
        runs = list(pool.map(lambda weight: train(weight, options), WEIGHTS))
    figure, axes = plt.subplots(figsize=(7, 3.2), layout="constrained")
    print("| SPR weight | Final evaluation | Steps a second | Hours for 100,000 steps |")
    print("|--:|--:|--:|--:|")
    for weight, run in zip(WEIGHTS, runs, strict=True):
        score, speed = run.summary["eval_score"], run.summary["steps_per_second"]
        print(f"| {weight} | {score:.1f} | {speed:.1f} | {FULL_RUN_STEPS / speed / 3600:.1f} |")
        draw(axes, run, f"SPR weight {weight}")
    axes.set(title=f"{options.game}: training (lines) and evaluation (dots)")
    axes.set(xlabel="Steps", ylabel="Score")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(options.plot, dpi=120)


if __name__ == "__main__":
    main()
