"""Answer the requests of `release.py`, with whichever `dqn` and `harness` are on the path."""

import sys
import time

from harness import advance, learning, memory


def evaluate(runner, episodes):
    began = time.perf_counter()
    played = runner.evaluator.play(runner.agent.policy, episodes, seed=0)
    return sum(episode.length for episode in played) / (time.perf_counter() - began)


def main():
    # With random actions among them, a young policy's episodes differ in length.
    with learning(*sys.argv[1:], "runner.eval_epsilon=0.5") as runner:
        answers = {"train": advance, "evaluate": evaluate}
        answers |= {"memory": lambda _: memory("VmHWM"), "cpu": lambda _: time.process_time()}
        for request, *counts in map(str.split, sys.stdin):
            print(answers[request](runner, *map(int, counts)), flush=True)


if __name__ == "__main__":
    main()
