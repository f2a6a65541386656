"""Run with `make gpu`. Without a CUDA device these skip."""

import signal

import numpy as np
import pytest
import torch

from dqn.support.signals import Interrupted

from batches import assert_follows, pixel_agent, pixel_batch
from running import atari, cli, run, signal_at

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
ALL_OPTIONS = ["runner.compile=true", "buffer.prefetch=true", "agent.precision=bfloat16"]


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", ["dqn", "fast"])
def test_cuda_follows_the_cpu(name, precision, compiled, caplog):
    torch.compiler.reset()
    # Each device draws other noise from one seed.
    overrides = [f"agent={name}", "agent.target.period_steps=32", "agent.network.noisy=false"]
    agent = pixel_agent(
        *overrides, f"agent.precision={precision}", device="cuda", compiled=compiled
    )
    # In float32, CUDA's convolutions use TF32, which has only 3 bits more than bfloat16.
    tolerances = (0.05, 0.01) if precision == "float32" else (0.15, 0.05)
    assert_follows(agent, pixel_agent(*overrides), *tolerances)
    assert "uncompiled" not in caplog.text
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


@pytest.mark.parametrize("compiled", [False, True])
def test_an_update_never_makes_the_host_wait(compiled):
    agent = pixel_agent("agent=fast", device="cuda", compiled=compiled)
    batch = pixel_batch(np.random.default_rng(0), [1] * 4)
    for _ in range(4):  # compiling and recording the graph do wait
        agent.update(batch)
    torch.cuda.set_sync_debug_mode("error")
    try:
        agent.update(batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("options", [[], ALL_OPTIONS])
def test_a_cuda_run_resumes_and_its_files_load_on_a_cpu(options):
    with signal_at(300, signal.SIGTERM), pytest.raises(Interrupted):
        run(*atari("breakout"), "device=cuda", "run_dir=run", *options)
    assert run("resume=run", "device=cuda")["status"] == "finished"
    assert cli("checkpoint=run", "episodes=1", "device=cpu", script="evaluate.py").returncode == 0
    on_cpu = run("resume=run", "device=cpu", "runner.compile=false", "runner.total_steps=700")
    assert (on_cpu["steps"], on_cpu["guards"]) == (700, {})


@pytest.mark.parametrize("options", [[], ALL_OPTIONS])
def test_cartpole_is_learned_on_cuda(options):
    assert (
        run("env=cartpole", "agent=double", "agent.n_step=5", "device=cuda", *options)["best_score"]
        >= 475
    )
