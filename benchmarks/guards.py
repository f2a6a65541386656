"""The share of the loop's time that the numerical guards take.

python benchmarks/guards.py [key=value ...]

Two runs differ by more noise than the guards cost, so this times the guards inside one run. The
figure is an upper bound: it counts the gradient norm and the reading of each update's results,
which clipping and the statistics need too.
"""

import sys
import tempfile
import time

from dqn.agent import agent
from dqn.config.load import load_settings
from dqn.guards import Guards
from dqn.learner import Learner
from dqn.replay import ReplayBuffer
from dqn.runner import Runner
from dqn.training.session import train

TARGET = 0.02
spent = {}


def time_calls(owner, name):
    function = getattr(owner, name)

    def timed(*arguments):
        started = time.perf_counter()
        result = function(*arguments)
        spent[name] = spent.get(name, 0) + time.perf_counter() - started
        return result

    setattr(owner, name, timed)


def main():
    time_calls(Runner, "step")
    time_calls(Guards, "check_envs")
    time_calls(Learner, "review")
    time_calls(ReplayBuffer, "update_priorities")  # inside `review`, and no guard
    time_calls(agent, "screen")
    shares = []
    for name, steps in (("dqn", 3000), ("fast", 15_000)):
        spent.clear()
        with tempfile.TemporaryDirectory() as folder:
            overrides = [f"agent={name}", f"runner.total_steps={steps}", f"run_dir={folder}"]
            overrides += ["env=breakout", "runner.warmup_steps=200", "runner.eval_episodes=0"]
            train(load_settings([*overrides, *sys.argv[1:]]))
        guarding = spent["check_envs"] + spent["screen"] + spent["review"]
        shares.append((name, (guarding - spent.get("update_priorities", 0)) / spent["step"]))
    for name, share in shares:
        print(f"agent={name}: the guards take {share:.2%} of the loop")
    if max(share for _, share in shares) >= TARGET:
        sys.exit("Missed: the target is under 2%.")


if __name__ == "__main__":
    main()
