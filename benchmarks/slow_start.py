"""Show why `double` starts more slowly than `dqn`, and print the table of docs/agents.md.

python benchmarks/slow_start.py

Each agent learns Breakout under `experiment=short`. Its choice of the next action is measured on
the target network's values, from 0 for their mean, as a random choice gets, to 1 for their largest.
"""

from statistics import fmean

import torch

from dqn.agent.targets import greedy
from dqn.networks import Backup

from harness import advance, started

SEEDS, MARKS, STATES = range(3), range(10_000, 60_001, 10_000), 512
AGENTS = {
    "`dqn`": ["agent=dqn"],
    "`double`": ["agent=double"],
    "`dqn` with a random next action": ["agent=dqn", "agent.target.rule=slow_start.random_rule"],
    "`dueling`": ["agent=dueling"],
    "`dueling` with `agent.target.rule=max`": ["agent=dueling", "agent.target.rule=max"],
}


def random_rule(batch, next_q, online, target):
    return Backup(greedy(torch.rand_like(next_q)), batch.rewards, batch.discounts)


def online_choice(runner):
    states = runner.replay.sample(STATES).next_states
    values = torch.as_tensor(runner.agent.target.q_values(states))
    chosen = (greedy(torch.as_tensor(runner.agent.online.q_values(states))) * values).sum(1)
    return float((chosen.mean() - values.mean()) / (values.amax(1).mean() - values.mean()))


def measure(overrides, seed):
    """Returns the mean of the last training episodes, and the choice at each mark."""
    task = ("env=breakout", "experiment=short", "runner.threads=1", "runner.workers=0")
    choices = []
    with started(*task, *overrides, f"seed={seed}") as runner:
        for mark in MARKS:
            advance(runner, mark - runner.progress.steps)
            # A copy makes the networks equal, so each mark is the mean over a period that follows.
            choices.append(fmean(choices_over_a_period(runner)))
        return runner.reporter.recent_score, choices


def choices_over_a_period(runner, looks=5):
    for _ in range(looks):
        advance(runner, runner.agent.settings.target.period_steps // looks)
        yield online_choice(runner)


def main():
    for name, overrides in AGENTS.items():
        scores, choices = zip(*(measure(overrides, seed) for seed in SEEDS), strict=True)
        cells = [
            (f"{score:.1f}" for score in scores),
            (f"{fmean(c):.2f}" for c in zip(*choices, strict=True)),
        ]
        print("|", name, "|", " | ".join(map(", ".join, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
