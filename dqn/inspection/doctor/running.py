"""Tries the device's replay, the graphs and a resume in a few dozen updates on Breakout."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from dqn.agent.gpu.learner import DeviceLearner
from dqn.replay.device.comparison import first_mismatch
from dqn.runs.checkpoint import CheckpointStore
from dqn.training.build import build_runner
from dqn.training.checks import Plan
from dqn.training.loop import Runner

UPDATES = 24


class WrongResult(Exception):
    """Says what differed."""


@contextmanager
def _built(plan: Plan) -> Iterator[Runner]:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
        yield build_runner(plan.settings, plan.spec, plan.resources, Path(folder), cleanup)


def _train(runner: Runner) -> None:
    goal = runner.agent.updates + UPDATES
    while runner.agent.updates < goal:
        runner.step()
    runner.learner.review()
    if runner.guards.counts:
        raise WrongResult(f"the guards counted {dict(runner.guards.counts)}")


@contextmanager
def _trained_learner(plan: Plan) -> Iterator[tuple[Runner, DeviceLearner]]:
    with _built(plan) as runner:
        runner.start()
        _train(runner)
        assert isinstance(runner.learner, DeviceLearner)
        yield runner, runner.learner


def try_device_replay(plan: Plan) -> str:
    with _trained_learner(plan) as (runner, learner):
        if learner.mirror is None:
            raise WrongResult("its first batch differs from the host's")
        learner.mirror.catch_up()
        if mismatch := first_mismatch(
            learner.mirror, runner.agent.horizon._replace(sequence_steps=2)
        ):
            raise WrongResult(f"its {mismatch} differ from the host's")
    return "batches, sequences and priorities equal the host's"


def try_graphs(plan: Plan) -> str:
    """A graph is checked against the plain call before its first use, as in any run."""
    with _trained_learner(plan) as (_, learner):
        for graphs in learner.all_graphs:
            if not (graphs.enabled and graphs.replays):
                raise WrongResult(graphs.dropped_because or "no graph was replayed")
        return f"an update of {learner.graphs.operations} operations equals the plain one"


def try_resume(plan: Plan) -> str:
    with tempfile.TemporaryDirectory() as folder:
        with _built(plan) as runner:
            runner.start()
            _train(runner)
            CheckpointStore(Path(folder)).save(runner.state_dict(), runner.replay.journals())
            _train(runner)
            unbroken = runner.agent.state_dict()
        with _built(plan) as runner:
            store = CheckpointStore(Path(folder))
            checkpoint = store.newest_usable()
            store.restore(checkpoint, runner.replay.journals())
            restarted, restored = runner.load_state_dict(checkpoint.state), runner.state_dict()
            parts = ("agent", "replay", "envs")
            if restarted or not all(_equal(restored[p], checkpoint.state[p]) for p in parts):
                raise WrongResult("the restored state differs from the saved one")
            _train(runner)
            if plan.resources.device.type != "cpu":  # its arithmetic does not repeat exactly
                return "the state is restored whole, and training goes on"
            if not _equal(runner.agent.state_dict(), unbroken):
                raise WrongResult("the resumed run's weights differ from an unbroken run's")
    return "the resumed run equals an unbroken one"


def _equal(first: Any, second: Any) -> bool:
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(_equal(first[k], second[k]) for k in first)
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(_equal, first, second))
    return np.array_equal(first, second)
