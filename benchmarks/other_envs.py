"""Train on four envs beyond Atari until each reaches its score, and time that.

python benchmarks/other_envs.py [--envs taxi lunarlander] [--seeds 0 1 2]

A run stops at its first evaluation that clears the goal by a margin. That evaluation is biased, as
it was picked for being high, so the policy then plays 100 fresh episodes, whose mean is the score.
This needs the extras box2d, minatar and minigrid.
"""

import argparse
import os
import subprocess
import tempfile
import time
from statistics import fmean
from typing import NamedTuple

from dqn import api

from harness import DQN, verdict

EPISODES, EVALUATION_SEED = 100, 1_000


class Task(NamedTuple):
    overrides: str
    goal: float
    minutes: float


TASKS = {
    # An illegal action ends a masked run with an error, so a run that finishes has played none.
    "taxi": Task(
        "env=small env.id=Taxi-v4 env.action_mask=true runner.eval_episodes=30 "
        "runner.stop_at_score=7.5",
        7,
        3,
    ),
    "lunarlander": Task(
        "env=lunarlander agent=dueling agent.n_step=3 runner.stop_at_score=250", 200, 10
    ),
    "minigrid": Task(
        "env=minigrid agent=per agent.n_step=3 runner.eval_episodes=30 runner.stop_at_score=0.95",
        0.9,
        10,
    ),
    "minatar": Task(
        "env=minatar agent.n_step=3 runner.eval_episodes=30 runner.stop_at_score=13", 10, 10
    ),
}


def cpu_seconds_of_children():
    return os.times().children_user + os.times().children_system


def meets(name, seed):
    task = TASKS[name]
    with tempfile.TemporaryDirectory() as folder:
        command = [*DQN, "train", *task.overrides.split(), f"seed={seed}", f"run_dir={folder}"]
        began, used = time.monotonic(), cpu_seconds_of_children()
        subprocess.run([*command, "runner.threads=1"], check=True, stdout=subprocess.DEVNULL)
        wall, cpu = time.monotonic() - began, cpu_seconds_of_children() - used
        steps = api.load_run(folder).summary["steps"]
        episodes = api.load_policy(folder).evaluate(EPISODES, EVALUATION_SEED)
    score = fmean(episode.score for episode in episodes)
    print(
        f"{name}, seed {seed}: {score:.4g} after {steps:,} steps, {cpu:.0f} CPU seconds and "
        f"{wall:.0f} seconds on the clock",
        flush=True,
    )
    return score >= task.goal and wall <= 60 * task.minutes


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--envs", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    met = [meets(name, seed) for name in arguments.envs for seed in arguments.seeds]
    verdict(all(met), "every run reaches its score within its time")


if __name__ == "__main__":
    main()
