"""A run whose frames get busier saves and stops before the system kills it."""

import itertools
import resource

import numpy as np
import psutil
import pytest
from gymnasium.spaces import Box
from shaped_envs import TINY, Shaped

from dqn import api
from dqn.errors import DqnError
from dqn.support import hardware
from dqn.training import memory
from dqn.training.build import choose_resources
from dqn.training.checks import Purpose, check_settings
from dqn.training.estimate import estimate_needs

from running import checkpoint_state, summary

FRAME = 84 * 84
LONG = [*TINY, "runner.num_envs=8", "runner.eval_episodes=0", "run_dir=run"]
LONG += [f"{key}=50000" for key in ("buffer.capacity", "runner.total_steps", "runner.warmup_steps")]
LONG += ["runner.iteration_steps=50000", "agent.network.encoder=small"]


class BusyLater(Shaped):
    """Blank for 120 steps, and then noise."""

    def __init__(self):
        super().__init__()
        self.observation_space, self.clock = Box(0, 255, (84, 84, 1), np.uint8), itertools.count()

    def observe(self):
        busy = next(self.clock) > 120
        return self.np_random.integers(0, 1 + 255 * busy, (84, 84, 1), np.uint8), {}

    def step(self, action):
        return self.observe()[0], 0.0, False, False, {}


def test_a_run_warns_and_then_saves_and_stops(monkeypatch, capsys):
    class Machine(api.Callback):
        """Leaves the run 40 MB more than the reserve."""

        def on_start(self, run):
            room = memory.RESERVE_BYTES + 40e6 + run.replay.nbytes
            monkeypatch.setattr(hardware, "free_memory_bytes", lambda: room - run.replay.nbytes)

    monkeypatch.setattr(memory, "CHECK_SECONDS", 0)
    monkeypatch.setattr(memory, "SAMPLE_BYTES", 4e6)
    with pytest.raises(DqnError, match=r"Memory is running out.*It was saved first"):
        api.train(*LONG, env=BusyLater, callbacks=[Machine])
    assert "A step now takes" in capsys.readouterr().out
    stopped = summary("run")
    assert 20e6 < stopped["steps"] * FRAME < 50e6
    assert stopped["steps"] == stopped["saved_step"] == checkpoint_state("run")["progress"]["steps"]

    settings = api.configure("resume=run", env=BusyLater)
    spec = check_settings(settings, Purpose.PLAY)
    needs = estimate_needs(settings, spec, choose_resources(settings, spec))
    assert needs.memory["buffer.capacity"] > (stopped["steps"] - 1000) * FRAME


def test_a_limit_on_the_address_space_counts(monkeypatch):
    limit = psutil.Process().memory_info().vms + 10**8
    monkeypatch.setattr(resource, "getrlimit", lambda _: (limit, limit))
    assert hardware.free_memory_bytes() == pytest.approx(1e8, rel=0.2)
