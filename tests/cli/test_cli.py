"""The real command line, in real processes."""

import json
import math
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from dqn.config.load import load_settings
from dqn.support import terminal
from dqn.support.progress import Progress, Stopwatch
from dqn.training.banner import status
from dqn.training.estimate import measure_speed

import forked
from running import CARTPOLE, ENVIRONMENT, ROOT, atari, cli, dqn, run, scalars, summary


def test_train_then_paste_the_printed_command_elsewhere():
    """Both commands start Python, and so do the workers that the trainer chooses."""
    overrides = [*atari("ALE/Breakout-v5"), "runner.workers=auto", "name=my run, größe=1"]
    trained = cli(*overrides, "preprocessing.max_episode_frames=200", cold=True)
    assert (trained.returncode, trained.stderr) == (0, "")
    assert "sticky actions 0.25" in trained.stdout
    assert "\x1b" not in trained.stdout
    (folder,) = Path("outputs/my run, größe=1").iterdir()
    assert os.listdir() == ["outputs"]
    assert {path.name for path in folder.iterdir()} == {
        *("config.yaml", "summary.json", "episodes.csv", "policy.safetensors", "best.safetensors"),
        *("checkpoints", "metrics", "train.log", ".lock"),
    }
    assert yaml.safe_load((folder / "config.yaml").read_text())["env"]["id"] == "breakout"
    result = summary(folder)
    assert (result["status"], result["steps"], result["updates"]) == ("finished", 600, 62)
    assert result["provenance"]["packages"]["torch"]
    assert sum(result["time_shares"].values()) == pytest.approx(1, abs=0.01)
    assert len(scalars(folder)["Eval/AverageReturns"]) == 3

    pasted = f"{trained.stdout.splitlines()[-1]} episodes=2 workers=0"
    scored = subprocess.run(pasted, shell=True, cwd="/", capture_output=True, text=True)
    assert scored.returncode == 0, scored.stderr
    assert "Human-normalised" in scored.stdout
    assert len(json.loads((folder / "evaluation.json").read_text())["scores"]) == 2


@pytest.mark.parametrize(
    "command",
    [
        *("evaluate", "inspect"),
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("export", "play", "report", "status")
        ),
    ],
)
def test_a_commands_help_lists_its_keys(command, capsys):
    assert dqn(command, "--help") == 0
    assert "Keys (key=value)" in capsys.readouterr().out


def test_help_version_and_cfg(capsys):
    assert dqn("train", "agent=fast", "--help") == 0
    text = capsys.readouterr().out
    assert "  agent.n_step=4  (steps)\n      How many rewards a return sums" in text
    assert text.index("runner.total_steps") < text.index("space_invaders")
    assert max(map(len, text.partition("== Every option")[0].splitlines())) <= 80
    assert (dqn("--version"), capsys.readouterr().out) == (0, f"dqn {version('dqn-atari')}\n")
    shown = yaml.safe_load(cli("env=SpaceInvaders", "--cfg", "job", "agent=fast").stdout)
    assert (shown["env"]["id"], shown["buffer"]["sampling"]) == ("space_invaders", "prioritized")
    assert os.listdir() == []


@pytest.mark.parametrize(
    ("script", "arguments", "message"),
    [
        ("train.py", ["env=brekout"], "Did you mean breakout?"),
        ("train.py", ["runner.total_step=1"], "runner.total_steps"),
        ("train.py", ["-m", "seed=0,1", "buffer.capacity=100,-1"], "buffer.capacity=-1"),
        ("train.py", ["-m", "seed=0,1", "run_dir=one"], "name="),
        ("train.py", ["-m", "runner.total_steps=1,000"], "1_000"),
        ("train.py", ["breakout"], "key=value"),
        ("train.py", ["--env", "breakout", "--seed", "3"], "env=breakout seed=3"),
        ("evaluate.py", ["--episodes", "3"], "episodes=3"),
        ("evaluate.py", [], "checkpoint=RUN_FOLDER"),
        ("evaluate.py", ["episode=3"], "Did you mean episodes?"),
    ],
)
def test_bad_input_gets_one_message(script, arguments, message):
    assert message in dqn(script.removesuffix(".py"), *arguments)
    assert os.listdir() == []


def test_an_error_is_one_line_and_exit_code_1():
    result = cli("lr=0.1")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert result.stderr.startswith("Error: There is no setting lr.")


def test_the_banner_fits_80_columns_and_its_command_can_be_pasted(capsys):
    folder = run(*atari("ms_pacman"), "runner.total_steps=2", "runner.eval_episodes=0")["folder"]
    banner = capsys.readouterr().out.partition("\nSpeed")[0]
    assert max(map(len, banner.splitlines())) <= 80
    watch = re.sub(
        r"\S*(\\\n\S*)?tensorboard\s+(\\\s+)?--logdir", "realpath", banner.split("Watch")[1]
    )
    pasted = subprocess.run(watch, shell=True, cwd="/", capture_output=True, text=True)
    assert pasted.stdout == f"{folder}\n"


def test_a_terminal_shows_live_progress():
    Path("sitecustomize.py").write_text("import dqn.support.terminal as t\nt.LIVE_SECONDS = 0.01")
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "dqn", "train", *CARTPOLE, "runner.total_steps=1000"]
    environment = ENVIRONMENT | {"TERM": "xterm", "COLUMNS": "80", "PYTHONPATH": f"{ROOT}:."}
    with forked.Popen(command, stdout=theirs, stderr=theirs, env=environment) as process:
        os.close(theirs)
        screen = b""
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                screen += chunk
    assert process.returncode == 0
    assert "--logdir" in screen.decode()
    assert re.search(r"/1,000 steps, \dm \d\ds left", screen.decode())
    assert re.search(r"recent score [\d.]+ \| epsilon [\d.]+ \| [\d,]+ steps/s", screen.decode())


def test_a_pipe_gets_plain_lines(capsys, monkeypatch):
    assert terminal.PLAIN_SECONDS < 60
    monkeypatch.setattr(terminal, "PLAIN_SECONDS", 0)
    run(*CARTPOLE, "runner.num_envs=10")
    printed = capsys.readouterr().out
    assert re.search(r"^200/600 steps, .* left \(evaluating\)\n  recent score", printed, re.M)
    assert max(len(line) for line in printed.splitlines() if "steps/s" in line) <= 80
    assert "agent=sprint" not in printed


@pytest.mark.parametrize(("seconds_allowed", "left"), [(math.inf, "2m 30s"), (100, "1m 55s")])
def test_the_time_left_counts_evaluating_and_saving_but_not_the_set_up(seconds_allowed, left):
    watch = Stopwatch()
    watch.load_state_dict({"setup": 60, "learning": 10, "evaluation": 4, "saving": 1})
    runner = SimpleNamespace(
        settings=load_settings(["runner.total_steps=10_000"]),
        progress=Progress(steps=1000, learning_steps=1000, learning_seconds=10),
        watch=watch,
        reporter=SimpleNamespace(recent_score=None, episode_steps=50),
        learner=SimpleNamespace(source=SimpleNamespace(is_pretraining=False)),
        warming_up=False,
        epsilon=1,
    )
    _, headline, _ = status(runner, seconds_allowed, evaluating=False)
    assert headline == f"1,000/10,000 steps, {left} left"


def test_a_goal_is_announced_and_makes_the_time_left_an_upper_bound(capsys, monkeypatch):
    monkeypatch.setattr(terminal, "PLAIN_SECONDS", 0)
    run(*CARTPOLE, "runner.stop_at_score=0", "runner.num_envs=10")
    printed = capsys.readouterr().out
    assert re.search(r"^Goal +it stops once an evaluation reaches 0$", printed, re.M)
    assert re.search(r"^200/600 steps, at most .* left", printed, re.M)


def test_a_long_cpu_run_names_the_fast_agent(capsys, monkeypatch):
    monkeypatch.setattr(measure_speed, "__defaults__", (0.1,))  # seconds
    monkeypatch.setattr("dqn.training.estimate.MEASURE_WARMUP_STEPS", 100)
    result = run(
        "env=breakout", "device=cpu", "runner.threads=1", "runner.workers=0", "dry_run=true"
    )
    printed = capsys.readouterr().out
    assert re.search("hours on a CPU. agent=sprint", printed)
    assert re.search(r"of memory .* of disk", printed, re.S)
    assert result["seconds"] == pytest.approx(1e7 / result["steps_per_second"])
    assert os.listdir() == []
