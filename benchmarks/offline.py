"""Record data sets, learn from them, and print the tables of docs/offline.md.

python benchmarks/offline.py [--rows Inventory MountainCar] [--seeds 310 311 312]

A score is a mean over fresh episodes, and seconds are those of one core. Results and data sets are
kept in outputs/offline, so a stopped benchmark goes on where it was. Delete that folder after a
change to the code. This needs the extras data and box2d. d3rlpy pins an older Gymnasium, so give it
a folder of its own, and name that with --d3rlpy:

pip install --no-deps --target FOLDER d3rlpy gym gym_notices structlog colorama dataclasses-json \\
    marshmallow typing_inspect scikit-learn threadpoolctl
"""

import argparse
import contextlib
import io
import json
import math
import os
import shutil
import sys
import time
import warnings
from pathlib import Path
from statistics import fmean

import gymnasium
import minari
import numpy as np
from minari.data_collector import EpisodeBuffer

from dqn import api

from harness import in_new_process, memory, verdict

FOLDER = Path("outputs/offline")
# No tuning has seen these seeds in these rows.
SEEDS, CAR_SEEDS, PLAYER_SEED, EVALUATION_SEED = (310, 311, 312), (300, 301, 302), 320, 1_000
INVENTORY, BEST_RULE = "inventory:Inventory-v0", -11_300
CAR_GOAL = -120
D3RLPY_UPDATES, BRIEF_UPDATES = 20_000, 10_000  # as many as our default, and half


def overstock(observation):
    """Orders up to 350 items, where about 250 would be best."""
    stock, on_order, _ = observation
    return int(np.clip(round((350 - stock - on_order) / 25), 0, 8))


def swing(observation):
    """Drives MountainCar between two curves, and takes about 107 steps."""
    position, velocity = observation
    low = min(-0.09 * (position + 0.25) ** 2 + 0.03, 0.3 * (position + 0.9) ** 4 - 0.008)
    return 2 if low < velocity < -0.07 * (position + 0.38) ** 2 + 0.07 else 0


def kept(name, measure, *arguments):
    if not (path := FOLDER / f"{name}.json").exists():
        with contextlib.redirect_stdout(io.StringIO()):
            path.write_text(json.dumps(measure(*arguments)))
    return json.loads(path.read_text())


def record(name, player, **options):
    """Returns the override, and the mean score in the data."""

    def measure():
        shutil.rmtree(FOLDER / "datasets" / f"{name}-v0", ignore_errors=True)  # of a stopped try
        return fmean(api.record(player(), f"{name}-v0", **options).scores)

    return f"{name}-v0", kept(f"{name}-data", measure)


def train(name, *overrides):
    """A run that is timed begins afresh."""
    shutil.rmtree(FOLDER / name, ignore_errors=True)
    began = time.process_time()
    run = api.train(*overrides, "runner.threads=1", "runner.workers=0", f"run_dir={FOLDER / name}")
    return run, time.process_time() - began


def score(policy, episodes, epsilon=0.001):
    played = api.load_policy(policy, trust=True).evaluate(episodes, EVALUATION_SEED, epsilon, 0)
    return fmean(episode.score for episode in played)


def learn(name, episodes, *overrides):
    """Its evaluations are left out, so that the time is that of loading and learning."""

    def measure():
        run, seconds = train(name, *overrides, "runner.eval_episodes=0")
        return {"score": score(run, episodes), "seconds": seconds}

    return kept(name, measure)


def play(env, choose, episodes):
    scores = []
    for episode in range(episodes):
        (observation, _), ends = env.reset(seed=EVALUATION_SEED + episode), [False]
        scores.append(0.0)
        while not any(ends):
            observation, reward, *ends, _ = env.step(choose(observation))
            scores[-1] += float(reward)
    return fmean(scores)


def d3rlpy_cql(dataset, seed, episodes):
    """Its default DiscreteCQL.

    Its `get_minari` keeps each episode's last observation, which shifts all later ones against
    their actions. So the arrays are cut here.
    """
    import d3rlpy
    import torch

    torch.set_num_threads(1)
    d3rlpy.seed(seed)
    began = time.process_time()
    logged = list(opened := minari.load_dataset(dataset))
    columns = [
        (e.observations[:-1], e.actions, e.rewards, e.terminations, e.truncations) for e in logged
    ]
    data = d3rlpy.dataset.MDPDataset(*map(np.concatenate, zip(*columns, strict=True)))
    agent = d3rlpy.algos.DiscreteCQLConfig().create(device="cpu:0")
    quietly = {"show_progress": False, "logger_adapter": d3rlpy.logging.NoopAdapterFactory()}
    agent.fit(data, D3RLPY_UPDATES, D3RLPY_UPDATES, **quietly)
    seconds = time.process_time() - began
    env = opened.recover_environment()
    found = play(env, lambda observation: int(agent.predict(observation[None])[0]), episodes)
    return {"score": found, "seconds": seconds}


def inventory(seed, arguments):
    options = {"steps": 20_000, "epsilon": 0.3, "seed": seed, "env": INVENTORY}
    dataset, logged = record(f"inventory-{seed}", lambda: overstock, **options)
    rule = kept("inventory-rule", lambda: play(gymnasium.make(INVENTORY), overstock, 100))
    common = (f"dataset={dataset}", f"env.id={INVENTORY}", f"seed={seed}")
    found = {
        a: learn(f"inventory-{a}-{seed}", 100, *common, f"agent={a}") for a in arguments.agents
    }
    cql = found["cql"]["score"]
    return {"data": logged, "rule": rule} | found, cql > rule and cql >= 1.05 * BEST_RULE


def mountain_car(seed, arguments):
    dataset, logged = record(
        f"car-{seed}", lambda: swing, episodes=10, seed=seed, env="MountainCar-v0"
    )
    common = ["env=mountaincar", "agent=dqn", f"seed={seed}", f"runner.stop_at_score={CAR_GOAL}"]
    common += ["runner.iteration_steps=5000", "runner.final_eval_episodes=0"]

    def steps_to_goal(name, *more):
        run, seconds = train(name, *common, *more)
        reached = run.summary["stopped_by"] == "stop_at_score"
        steps = run.summary["steps"] if reached else math.inf
        return {"steps": steps, "score": score(run, 100), "seconds": seconds}

    shown = kept(name := f"car-shown-{seed}", steps_to_goal, name, f"demonstrations={dataset}")
    alone = kept(name := f"car-alone-{seed}", steps_to_goal, name)
    met = shown["steps"] < math.inf and shown["steps"] <= alone["steps"] / 3
    return {"data": logged, "with demonstrations": shown, "without": alone}, met


def lunar_lander(seed, arguments):
    """One data set serves all seeds."""

    def middling():
        early = ["runner.stop_at_score=50", "runner.iteration_steps=2000"]
        early += ["runner.final_eval_episodes=0"]
        return train("lander-player", "env=lunarlander", f"seed={PLAYER_SEED}", *early)[0]

    dataset, logged = record("lander", middling, steps=50_000, epsilon=0.1, seed=PLAYER_SEED)
    player = kept("lander-player", score, FOLDER / "lander-player", 30)
    common = (f"dataset={dataset}", "env=lunarlander", f"seed={seed}")
    found = {a: learn(f"lander-{a}-{seed}", 30, *common, f"agent={a}") for a in arguments.agents}
    longer = ["agent.n_step=3", "agent.loss_terms.cql.weight=0.003"]
    found["3-step cql"] = learn(f"lander-3-step-{seed}", 30, *common, *longer)
    brief = [
        f"{key}={BRIEF_UPDATES}" for key in ("runner.total_steps", "agent.optimizer.decay_steps")
    ]
    ours = found["brief cql"] = learn(f"lander-brief-{seed}", 30, *common, *brief)
    name = f"lander-d3rlpy-{seed}"
    if not (arguments.d3rlpy or (FOLDER / f"{name}.json").exists()):
        return {"data": logged, "player": player} | found, False
    theirs = found["d3rlpy"] = kept(name, d3rlpy_cql, dataset, seed, 30)
    is_level = ours["score"] >= theirs["score"] and ours["seconds"] <= theirs["seconds"] / 3
    met = is_level and found["cql"]["score"] > max(player, logged)
    return {"data": logged, "player": player} | found, met


def breakout(seed, arguments):
    options = {"steps": 200_000, "epsilon": 0.1, "seed": seed}
    dataset, logged = record(f"breakout-{seed}", lambda: "pretrained:breakout", **options)
    common = [f"dataset={dataset}", "env=breakout", "agent=sprint", f"seed={seed}"]
    common += ["runner.total_steps=20_000"]
    term = "+agent.loss_terms.cql={part:cql,weight:1}"
    cql = learn(f"breakout-cql-{seed}", 30, *common, term)
    plain = learn(f"breakout-plain-{seed}", 30, *common)
    return {"data": logged, "cql": cql, "plain": plain}, cql["score"] > max(logged, plain["score"])


def load(dataset):
    before, began = memory("VmHWM"), time.process_time()
    replay = api.make_replay(api.configure(f"dataset={dataset}", "env=breakout"))
    grown = memory("VmHWM") - before
    return {
        "seconds": time.process_time() - began,
        "peak MB": grown / 1e6,
        "replay MB": replay.nbytes / 1e6,
    }


def loading(seed, arguments):
    """10,000 steps of random Breakout, repeated. The larger file takes 7 GB for a while."""
    options = {"steps": 10_000, "epsilon": 1, "env": api.configure("env=breakout")}
    source = minari.load_dataset(record("random", lambda: lambda _: 0, **options)[0])

    def measure(repeats):
        shutil.rmtree(folder := FOLDER / "datasets/repeated-v0", ignore_errors=True)
        episodes = [EpisodeBuffer(**vars(episode) | {"id": None}) for episode in source]
        spaces = {
            "observation_space": source.observation_space,
            "action_space": source.action_space,
        }
        with warnings.catch_warnings(action="ignore"):
            minari.create_dataset_from_buffers(
                folder.name, episodes * repeats, **spaces, jpeg_encoding=False
            )
        found = in_new_process(load, folder.name)
        shutil.rmtree(folder)
        return found

    small, large = (kept(f"loading-{repeats}", measure, repeats) for repeats in (10, 100))
    met = large["seconds"] < 12 * small["seconds"] and large["peak MB"] < 1.2 * large["replay MB"]
    sizes = {"100,000": small, "1,000,000": large}
    return {f"{name} at {size}": one[name] for size, one in sizes.items() for name in one}, met


ROWS = {
    "Inventory": inventory,
    "MountainCar": mountain_car,
    "LunarLander": lunar_lander,
    "Breakout": breakout,
    "Loading": loading,
}


def cell(result):
    if not isinstance(result, dict):
        return f"{result:,.0f}"
    steps = result.get("steps")
    when = "" if steps is None else " at the end" if steps == math.inf else f" at step {steps:,}"
    return f"{result['score']:,.0f}{when} in {result['seconds']:.0f} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--seeds", nargs="+", type=int)
    parser.add_argument("--baselines", nargs="*", default=["cloning", "bcq"], help="beside cql")
    parser.add_argument("--d3rlpy", help="the folder that it is installed in")
    arguments = parser.parse_args()
    arguments.agents = ["cql", *arguments.baselines]
    sys.path += [arguments.d3rlpy] * bool(arguments.d3rlpy)
    FOLDER.mkdir(parents=True, exist_ok=True)
    os.environ["MINARI_DATASETS_PATH"] = str(FOLDER.absolute() / "datasets")
    met = []
    for row in arguments.rows:
        usual = {"MountainCar": CAR_SEEDS, "Loading": [0]}.get(row, SEEDS)
        for seed in arguments.seeds or usual:
            results, is_met = ROWS[row](seed, arguments)
            cells = " | ".join(f"{name}: {cell(result)}" for name, result in results.items())
            print(f"| {row} | {seed} | {cells} | {'met' if is_met else 'missed'} |", flush=True)
            met.append(is_met)
    verdict(all(met), "every row reaches its goal on every seed")


if __name__ == "__main__":
    main()
