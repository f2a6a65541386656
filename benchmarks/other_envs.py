"""Train the default command on envs beyond Atari, and print the tables of docs/envs.md.

python benchmarks/other_envs.py [--rows CartPole Acrobot] [--jobs 2]

A score is the final policy's mean over 100 fresh episodes. Each run takes one core, and its result
is kept in outputs/other_envs, so a stopped benchmark goes on where it was. Delete that folder after
a change to the code. This needs the extras box2d, minatar, minigrid and bench, and three more envs:

pip install --no-deps flappy-bird-gymnasium gym-anytrading gymnasium-2048
"""

import argparse
import contextlib
import io
import json
import math
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import gymnasium

from dqn import api

from harness import verdict

EPISODES, EVALUATION_SEED = 100, 1_000
FOLDER = Path("outputs/other_envs")
ABLATION_SEEDS = 3
VARIANTS = {  # the recipe, plain DQN, and the recipe without one part
    "general": "",
    "dqn": "agent=dqn",
    "advantage": "agent.target.rule=max",
    "waiting": "agent.epsilon.waits_for_reward=false",
    "ez-greedy": "agent.exploration.rule=epsilon_greedy",
    "horizon": "agent.horizon.start_n_step=null",
    "squared": "agent.loss=huber",
}


class Row(NamedTuple):
    overrides: str
    goal: float = -math.inf
    seeds: int = 5
    dqn_solves: int | None = None  # on how many seeds plain DQN must reach the goal too
    minutes: float = 3
    unit: float = 1.0
    beside_sb3: bool = False
    epsilon: float = 0.001  # in the evaluation
    first_seed: int = 500  # no tuning has seen the row's seeds
    ablations: tuple[str, ...] = ()


def inventory(unit):
    return Row(
        f"env=small env.id=inventory:Inventory-v0 +env.kwargs.unit={unit}",
        -11_600,
        5,
        5,
        unit=float(unit),
    )


def minatar(game, published_dqn):
    """The goals are the means of 30 seeds at 1M steps, from github.com/brett-daley/reg-duel-q."""
    return Row(f"env=minatar env.id=MinAtar/{game}-v1", published_dqn, 3, minutes=10, epsilon=0.01)


def untuned(name, more=""):
    return Row(
        f"env=small env.id={name} {more}".strip(), seeds=3, minutes=math.inf, beside_sb3=True
    )


ROWS = {
    "CartPole": Row("env=cartpole", 475, dqn_solves=4, ablations=("squared",)),
    "Acrobot": Row("env=acrobot", -90, dqn_solves=4),
    "MountainCar": Row("env=mountaincar", -120, ablations=("ez-greedy", "horizon")),
    "LunarLander": Row("env=lunarlander", 200, dqn_solves=3, minutes=10, ablations=("squared",)),
    **{f"Inventory-{unit}": inventory(unit) for unit in ("1e-6", "1", "1e3")},
    "FrozenLake": Row("env=small env.id=FrozenLake-v1", 0.7),
    "Taxi": Row("env=small env.id=Taxi-v4 env.action_mask=true", 7.5),
    "DoorKey": Row(
        "env=minigrid", 0.9, first_seed=600, ablations=("advantage", "horizon", "waiting")
    ),
    "FlappyBird": untuned("flappy_bird_gymnasium:FlappyBird-v0", "+env.kwargs.use_lidar=false"),
    "Stocks": untuned("gym_anytrading:stocks-v0"),
    "2048": untuned(  # an illegal move changes nothing, so an episode needs a limit
        "gymnasium_2048:gymnasium_2048/TwentyFortyEight-v0", "+env.kwargs.max_episode_steps=1000"
    ),
    "Asterix": minatar("Asterix", 24.7),
    "Breakout": minatar("Breakout", 16.4),
    "Freeway": minatar("Freeway", 55.5),
    "Seaquest": minatar("Seaquest", 18.0),
    "SpaceInvaders": minatar("SpaceInvaders", 80),
}


def ours(overrides, folder, epsilon):
    began = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        run = api.train(*overrides, f"run_dir={folder}")
    seconds = time.process_time() - began
    episodes = api.load_policy(run, trust=True).evaluate(EPISODES, EVALUATION_SEED, epsilon)
    return {"score": fmean(episode.score for episode in episodes), "seconds": seconds}


def sb3(overrides):
    """Its default DQN, with our budget and our evaluation's chance of a random action."""
    import torch
    from stable_baselines3 import DQN

    torch.set_num_threads(1)
    settings, began = api.configure(*overrides), time.process_time()
    env = gymnasium.make(settings.env.id, disable_env_checker=True, **settings.env.kwargs)
    model = DQN("MlpPolicy", env, seed=settings.seed).learn(settings.runner.total_steps)
    seconds, model.exploration_rate = time.process_time() - began, settings.runner.eval_epsilon
    scores = []
    for episode in range(EPISODES):
        observation, _ = env.reset(seed=EVALUATION_SEED + episode)
        scores.append(0.0)
        for _ in range(settings.preprocessing.max_episode_frames):
            observation, reward, *ends, _ = env.step(int(model.predict(observation)[0]))
            scores[-1] += float(reward)
            if any(ends):
                break
    return {"score": fmean(scores), "seconds": seconds}


def measure(name, agent, seed):
    kept = FOLDER / f"{name}-{agent}-{seed}.json"
    if not kept.exists():
        overrides = f"{ROWS[name].overrides} {VARIANTS.get(agent, '')} seed={seed}".split()
        folder, epsilon = kept.with_suffix(""), ROWS[name].epsilon
        result = sb3(overrides) if agent == "sb3" else ours(overrides, folder, epsilon)
        kept.write_text(json.dumps(result))
    return json.loads(kept.read_text())


def seeds_by_agent(row):
    agents = ["general", *["dqn"] * (row.dqn_solves is not None), *["sb3"] * row.beside_sb3]
    counts = dict.fromkeys(agents, row.seeds) | dict.fromkeys(row.ablations, ABLATION_SEEDS)
    return {agent: range(row.first_seed, row.first_seed + count) for agent, count in counts.items()}


def report(name, results):
    """Prints one line of the table, and returns whether the row meets its goals."""
    row = ROWS[name]
    scores = {agent: [r["score"] / row.unit for r in found] for agent, found in results.items()}
    minutes = median(result["seconds"] for result in results["general"]) / 60
    cells = [
        f"{agent}: " + ", ".join(f"{s:,.0f}" if abs(s) >= 100 else f"{s:.3g}" for s in found)
        for agent, found in scores.items()
    ]
    print(f"| {name} | `{row.overrides}` | {minutes:.1f} | {' | '.join(cells)} |", flush=True)
    solved = {agent: sum(score >= row.goal for score in found) for agent, found in scores.items()}
    is_ahead = fmean(scores["general"]) > fmean(scores.get("sb3", [-math.inf]))
    solves = solved["general"] == row.seeds and solved.get("dqn", math.inf) >= (row.dqn_solves or 0)
    return solves and is_ahead and minutes <= row.minutes


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--recipe-only", action="store_true", help="leave out the other agents")
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        jobs = {
            name: {
                agent: [pool.submit(measure, name, agent, seed) for seed in seeds]
                for agent, seeds in seeds_by_agent(ROWS[name]).items()
                if agent == "general" or not arguments.recipe_only
            }
            for name in arguments.rows
        }
        met = [
            report(name, {agent: [job.result() for job in seeds] for agent, seeds in row.items()})
            for name, row in jobs.items()
        ]
    verdict(all(met), "every row reaches its score within its time")


if __name__ == "__main__":
    main()
