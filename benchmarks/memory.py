"""Train agents with and without memory on envs that hide state, and print docs/memory.md's table.

python benchmarks/memory.py [--rows Cue] [--jobs 2]

A run takes one core, and ends once it reaches its goal, its budget or its minutes of CPU time. A
score is the final policy's mean over 100 fresh episodes. RecurrentPPO gets the time that our agent
with memory took. Results are kept in outputs/memory, so a stopped benchmark goes on where it was.
This needs the extras minigrid and bench, and: pip install popgym sb3-contrib
"""

import argparse
import contextlib
import io
import json
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import gymnasium

from dqn import api

from harness import verdict

EPISODES, EVALUATION_SEED, SEEDS = 100, 1_000, (500, 501, 502)  # no tuning has seen these seeds
FOLDER = Path("outputs/memory")
AGENTS = {"memory": ["agent.network.memory=lstm"], "none": [], "stack": ["env.stack=4"]}


class Row(NamedTuple):
    overrides: str
    goal: float
    minutes: float
    beside_ppo: bool = False
    unroll: str = ""  # for the agent with memory


ROWS = {
    "Cue": Row("env=small env.id=hidden_state:Cue-v0", 0.95, 3),
    "Cue-50": Row("env=small env.id=hidden_state:Cue-v0 +env.kwargs.delay=50", 0.95, 3),
    "CartPole": Row("env=small env.id=hidden_state:BlindCartPole-v1", 475, 10, True),
    "RepeatPrevious": Row("env=small env.id=popgym:popgym-RepeatPreviousEasy-v0", 0.9, 15, True),
    "MemoryS7": Row(
        "env=minigrid env.id=MiniGrid-MemoryS7-v0 agent.gamma=0.9 agent.epsilon.end=0.1 "
        "agent.steps_per_update=16 agent.optimizer.decay_steps=400_000 runner.total_steps=300_000 "
        "runner.iteration_steps=20_000 runner.eval_episodes=100",
        0.8,
        20,
        unroll="agent.unroll.steps=16 agent.unroll.sequences=32 agent.unroll.burn_in=0",
    ),
}


class OutOfTime(api.Callback):
    period_updates = 100

    def __init__(self, deadline):
        self.deadline = deadline

    def after_update(self, run):
        if time.process_time() > self.deadline:
            run.stop("its time is up")


def ours(row, overrides, folder):
    began = time.process_time()
    overrides += [f"runner.stop_at_score={row.goal}", f"run_dir={folder}"]
    with contextlib.redirect_stdout(io.StringIO()):
        run = api.train(*overrides, callbacks={"clock": OutOfTime(began + 60 * row.minutes)})
    seconds = time.process_time() - began
    episodes = api.load_policy(run, trust=True).evaluate(EPISODES, EVALUATION_SEED)
    score = fmean(episode.score for episode in episodes)
    return {"score": score, "seconds": seconds, "steps": run.summary["steps"]}


def recurrent_ppo(overrides, seconds):
    """With its defaults."""
    import torch
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import Monitor

    torch.set_num_threads(1)
    settings, deadline = api.configure(*overrides), time.process_time() + seconds
    model = RecurrentPPO("MlpLstmPolicy", gymnasium.make(settings.env.id), seed=settings.seed)
    model.learn(10**9, callback=lambda *_: time.process_time() < deadline)
    (env := Monitor(gymnasium.make(settings.env.id))).reset(seed=EVALUATION_SEED)
    score, _ = evaluate_policy(model, env, EPISODES)
    return {"score": float(score), "seconds": seconds, "steps": model.num_timesteps}


def measure(name, agent, seed):
    kept, row = FOLDER / f"{name}-{agent}-{seed}.json", ROWS[name]
    if not kept.exists():
        overrides = [*row.overrides.split(), f"seed={seed}"]
        overrides += row.unroll.split() * (agent == "memory")
        if agent == "ppo":
            result = recurrent_ppo(overrides, measure(name, "memory", seed)["seconds"])
        else:
            result = ours(row, overrides + AGENTS[agent], kept.with_suffix(""))
        kept.write_text(json.dumps(result))
    return json.loads(kept.read_text())


def measure_all(name, seed):
    return [measure(name, agent, seed) for agent in [*AGENTS, *["ppo"] * ROWS[name].beside_ppo]]


def report(name, seeds):
    """Prints one line of the table, and returns whether the row meets its goal."""
    memory, *others = zip(*seeds, strict=True)
    cells = [
        ", ".join(f"{one['steps']:,}" for one in memory),
        ", ".join(f"{one['seconds'] / 60:.1f}" for one in memory),
        *(", ".join(f"{one['score']:.3g}" for one in agent) for agent in (memory, *others)),
    ]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)
    row = ROWS[name]
    return all(one["score"] >= row.goal and one["seconds"] <= 60 * row.minutes for one in memory)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        jobs = {n: [pool.submit(measure_all, n, seed) for seed in SEEDS] for n in arguments.rows}
        met = [report(name, [job.result() for job in seeds]) for name, seeds in jobs.items()]
    verdict(all(met), "every row reaches its score within its time")


if __name__ == "__main__":
    main()
