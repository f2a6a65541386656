"""Give each phase of a vector step its time and its arithmetic, and each core its idle share.

python benchmarks/phases.py [key=value ...]

The arithmetic is that of the matrix products that were really done, and leaves out torch's own
convolutions, NumPy's small products and the kernels of `MapLayer`.
The times are those of the trainer's main thread, so "emulator" is only its wait for
the workers. This has no target.
"""

import sys
import time
from collections import Counter
from contextlib import ExitStack
from unittest import mock

import psutil
from torch.utils._python_dispatch import TorchDispatchMode

from dqn.agent import Agent
from dqn.agent.sources import ReplaySource
from dqn.backends.numba import update
from dqn.backends.numba.adam import FusedAdam
from dqn.backends.numba.helper import Helper
from dqn.backends.numba.network.passes import Pass
from dqn.envs import VectorEnv
from dqn.replay import ReplayBuffer
from dqn.training.learner import Learner
from dqn.training.loop import Runner

from harness import advance, idle_shares, learning

SECONDS, COUNTED_STEPS = 10, 8
LEFT_FACTOR = {"aten::mm": 0, "aten::addmm": 1, "aten::addmm_": 1, "mkldnn::_linear_pointwise": 0}
PHASES = {
    "acting": (Agent, "act"),
    "sampling": (ReplaySource, "_draw"),
    "update": (Agent, "update"),
    "  forward passes": (update.FusedUpdate, "_predict"),
    "  loss": (update, "head_losses"),
    "  backward pass": (Pass, "backward"),
    "  gradient's norm": (update.Gradients, "norm"),
    "  Adam and average": (FusedAdam, "step"),
    "guards and priorities": (Learner, "review"),
    "emulator": (VectorEnv, "receive"),
    "storing": (ReplayBuffer, "add"),
    "the whole step": (Runner, "step"),
}


def meter_phases(cleanup, meter):
    """Returns how far `meter` moves inside each phase, and how often each is entered."""
    totals, calls = Counter(), Counter()
    for phase, (owner, name) in PHASES.items():

        def metered(*arguments, phase=phase, function=getattr(owner, name)):  # noqa: B008
            before, result = meter(), function(*arguments)
            totals[phase] += meter() - before
            calls[phase] += 1
            return result

        cleanup.enter_context(mock.patch.object(owner, name, metered))
    return totals, calls


class ProductCounter(TorchDispatchMode):
    """Torch's own counter adds hooks to the network, which would turn the fused path off."""

    total = 0

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        result, name = function(*arguments, **keywords or {}), function.name().partition(".")[0]
        if name in LEFT_FACTOR:
            self.total += 2 * result.numel() * arguments[LEFT_FACTOR[name]].shape[-1]
        return result


def count_operations(runner):
    with ExitStack() as cleanup:
        # The counter sees only this thread.
        cleanup.enter_context(mock.patch.object(Helper, "defer", lambda _, task, *__: task()))
        counter = cleanup.enter_context(ProductCounter())
        totals, _ = meter_phases(cleanup, lambda: counter.total)
        for _ in range(COUNTED_STEPS):
            runner.step()
    return {phase: total / COUNTED_STEPS for phase, total in totals.items()}


def workers_seconds():
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


def profile(overrides):
    with learning(*overrides) as runner:
        envs = runner.envs.num_envs
        with ExitStack() as cleanup:
            seconds, calls = meter_phases(cleanup, time.perf_counter)
            idle = cleanup.enter_context(idle_shares())
            trainer, workers = time.process_time(), workers_seconds()
            while seconds["the whole step"] < SECONDS:
                advance(runner, envs)
            trainer, workers = time.process_time() - trainer, workers_seconds() - workers
        operations, steps = count_operations(runner), calls["the whole step"]
    print(
        f"\n{' '.join(overrides)}: {steps * envs / seconds['the whole step']:,.0f} steps a second"
    )
    print(f"{f'For {envs} steps':24}{'ms':>7}{'MFLOP':>8}{'GFLOP/s':>9}")
    for phase in filter(calls.get, PHASES):
        each, work = seconds[phase] / steps, operations.get(phase, 0)
        arithmetic = f"{work / 1e6:8.0f}{work / each / 1e9:9.0f}" if work else ""
        print(f"{phase:24}{1e3 * each:7.2f}{arithmetic}")
    print(f"CPU ms: trainer {1e3 * trainer / steps:.1f}, workers {1e3 * workers / steps:.1f}")
    print("Idle share of each core:", *(f"{share:.0%}" for share in idle))


def main():
    chosen = [text for text in sys.argv[1:] if text.startswith("agent=")]
    others = [text for text in sys.argv[1:] if text not in chosen]
    for agent in chosen or ("agent=fast", "agent=dqn"):
        start = ("device=cpu", "runner.warmup_steps=2000", "agent.epsilon.start=0.3")
        profile(("env=breakout", agent, *start, *others))


if __name__ == "__main__":
    main()
