"""Train `agent=fast` for a fixed time, score each seed, and draw score against time.

python benchmarks/scores.py [ROW ...] [--plot FILE]

Runs go to `outputs/scores`, one after another. Finished ones are not trained again, so delete that
folder to measure anew.
"""

import argparse
import json
import shutil
import subprocess
from pathlib import Path
from statistics import median
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np

from dqn.runs.episodes import read_episodes
from dqn.runs.folder import RunFolder

from harness import DQN, verdict

FOLDER = Path("outputs/scores")
WINDOW_EPISODES = 16


class Row(NamedTuple):
    title: str
    env: str
    preprocessing: str
    minutes: float
    seeds: int
    target: float  # for the median over seeds


ROWS = {
    "pong": Row("Pong, no sticky actions", "pong", "nature", 5, 5, 18),
    "sticky-pong": Row("Pong, sticky actions", "pong", "sticky", 20, 3, 14.6),
    "breakout": Row("Breakout, sticky actions", "breakout", "sticky", 20, 3, 30.5),
}
# DrQ scores these after 100,000 steps without sticky actions (Kostrikov et al., 2021).
# No tuning used these games.
DRQ_SCORES = {"asterix": 603.5, "ms_pacman": 960.5, "qbert": 854.4, "seaquest": 301.2}
ROWS |= {
    game: Row(f"{game}, no sticky actions", game, "nature", 10, 1, score)
    for game, score in DRQ_SCORES.items()
}


def read(path):
    return json.loads(path.read_text()) if path.exists() else {}


def train_and_score(row, seed, folder):
    files = RunFolder(folder)
    if read(files.summary).get("status") != "finished":
        shutil.rmtree(folder, ignore_errors=True)  # a resume would get the whole budget again
        task = (f"env={row.env}", f"preprocessing={row.preprocessing}", f"seed={seed}")
        budget = f"runner.max_minutes={row.minutes}"
        subprocess.run(
            [*DQN, "train", "agent=fast", *task, budget, f"run_dir={folder}"], check=True
        )
    if not files.evaluation.exists():
        subprocess.run([*DQN, "evaluate", f"checkpoint={folder}"], check=True)
    return read(files.summary), read(files.evaluation)


def draw(axes, folder, label):
    episodes = read_episodes(RunFolder(folder).episodes)

    def columns(phase):
        rows = episodes[episodes["phase"] == phase]
        return rows["seconds"], rows["score"]

    seconds, scores = columns("train")
    recent = [scores[max(0, i + 1 - WINDOW_EPISODES) : i + 1].mean() for i in range(len(scores))]
    (line,) = axes.plot(seconds / 60, recent, label=label)
    seconds, scores = columns("eval")
    moments = np.unique(seconds)
    means = [scores[seconds == moment].mean() for moment in moments]
    axes.plot(moments / 60, means, "o", color=line.get_color(), markersize=4)


def measure(name, axes):
    """Returns a Markdown table, and whether the target is met."""
    row, means = ROWS[name], []
    lines = [
        f"{row.title}, {row.minutes} minutes\n",
        "| Seed | Mean (95% interval) | Distinct episodes | Steps | Frames | Steps a second |",
        "|---|---|---|---|---|---|",
    ]
    for seed in range(row.seeds):
        folder = FOLDER / f"{name}-seed{seed}"
        run, result = train_and_score(row, seed, folder)
        low, high = result["mean_interval"]
        means.append(result["mean"])
        lines.append(
            f"| {seed} | {result['mean']:.1f} ({low:.1f} to {high:.1f}) | "
            f"{result['distinct_episodes']} | {run['steps']:,} | {4 * run['steps']:,} | "
            f"{run['steps_per_second']:,.0f} |"
        )
        draw(axes, folder, f"seed {seed}")
    axes.plot([], [], "-", color="grey", label=f"training, mean of {WINDOW_EPISODES} episodes")
    axes.plot([], [], "o", color="grey", markersize=4, label="evaluation")
    axes.set(title=f"{row.title}: agent=fast", xlabel="Minutes since the command", ylabel="Score")
    axes.set_xlim(left=0)
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")
    lines.append(f"\nMedian {median(means):.1f}, for a target of {row.target}\n")
    return "\n".join(lines), median(means) >= row.target


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"of {', '.join(ROWS)}; all by default")
    parser.add_argument("--plot", type=Path, default=FOLDER / "curves.png")
    options = parser.parse_args()
    names = options.rows or list(ROWS)
    if unknown := set(names) - set(ROWS):
        parser.error(f"there is no row {unknown.pop()}. Choose from {', '.join(ROWS)}.")
    size = (7, 3.2 * len(names))
    figure, panels = plt.subplots(len(names), figsize=size, layout="constrained", squeeze=False)
    tables, met = zip(*map(measure, names, panels[:, 0]), strict=True)
    figure.savefig(options.plot, dpi=120)
    print("", *tables, sep="\n")
    verdict(all(met), "each median at its target")


if __name__ == "__main__":
    main()
