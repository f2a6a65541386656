"""Measure what saving and loading cost with a million transitions in the replay.

python benchmarks/checkpoint.py [key=value ...]

The run is `env=breakout agent=dqn`. Real random play fills the replay. Each phase has a process
of its own, whose peak resident memory the kernel reports, so this needs Linux.
"""

import sys
import tempfile
import time
from pathlib import Path

from dqn.config.load import load_settings
from dqn.training.loop import Runner
from dqn.training.session import train
from dqn.training.supervisor import RunSupervisor

from harness import in_new_process, memory, verdict

TRANSITIONS = 1_000_000
ITERATION = 40_000
STALL_TARGET_SECONDS = 2.0
MEMORY_TARGET = 0.10


def reset_peak():
    Path("/proc/self/clear_refs").write_text("5")


def fill_and_save(overrides):
    """Returns each save's step, seconds, resident memory before it, and peak during it."""
    save, saves = RunSupervisor.save, []

    def measured_save(supervisor):
        reset_peak()
        before, started = memory("VmRSS"), time.perf_counter()
        save(supervisor)
        seconds = time.perf_counter() - started
        saves.append((supervisor.runner.progress.steps, seconds, before, memory("VmHWM")))

    RunSupervisor.save = measured_save
    train(load_settings(overrides))
    return saves


def load(overrides):
    """Returns the seconds to the first step, the peak memory until then, and the replay's size."""
    run, started, loaded = Runner.run, time.perf_counter(), []

    def measured_run(runner, *arguments, **options):
        loaded.extend((time.perf_counter() - started, memory("VmHWM"), runner.replay.size))
        return run(runner, *arguments, **options)

    Runner.run = measured_run
    train(load_settings(overrides))
    return loaded


def main():
    total = TRANSITIONS + 3 * ITERATION
    with tempfile.TemporaryDirectory() as folder:
        overrides = [
            *("env=breakout", "agent=dqn", "device=cpu", f"run_dir={folder}"),
            *("runner.num_envs=16", "runner.workers=2", "runner.threads=1"),
            *("runner.eval_episodes=0", "metrics.collectors=[pickle,tensorboard]"),
            *(f"buffer.capacity={TRANSITIONS}", f"runner.iteration_steps={ITERATION}"),
            # The run mostly plays. A few updates make the learner allocate its memory.
            *("agent.steps_per_update=10000", "agent.epsilon.end=1", *sys.argv[1:]),
        ]
        saves = in_new_process(fill_and_save, [*overrides, f"runner.total_steps={total}"])
        seconds, load_peak, size = in_new_process(
            load, [*overrides, f"runner.total_steps={total + 1}"]
        )
        on_disk = sum(path.stat().st_size for path in Path(folder).rglob("*"))

    full = [save for save in saves if save[0] > TRANSITIONS]
    for step, stall, before, peak in full:
        print(
            f"Save at step {step:,}: {stall:.2f} s, peak {peak / 1e6:,.0f} MB from "
            f"{before / 1e6:,.0f} MB ({peak / before - 1:+.1%})"
        )
    running = min(before for _, _, before, _ in full)
    print(
        f"Load of {size:,} transitions: {seconds:.1f} s, peak {load_peak / 1e6:,.0f} MB against "
        f"{running / 1e6:,.0f} MB in training ({load_peak / running - 1:+.1%})"
    )
    print(f"Run folder: {on_disk / 1e6:,.0f} MB")
    rises = [peak / before - 1 for _, _, before, peak in full] + [load_peak / running - 1]
    quick = max(stall for _, stall, _, _ in full) < STALL_TARGET_SECONDS
    verdict(quick and max(rises) < MEMORY_TARGET, "a stall under 2 s, and a rise under 10%")


if __name__ == "__main__":
    main()
