"""`dqn evaluate` on many runs, and under other protocols."""

import json
import shutil
import signal
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import psutil
import pytest

from dqn.runs.evaluations import kept_paths, protocol_name

from policies import make_policy
from running import CARTPOLE, ENVIRONMENT, dqn, run, summary, wait_for

BRIEF = [*CARTPOLE, "runner.total_steps=240", "runner.iteration_steps=120"]
BRIEF += ["checkpoint.snapshots=true", "metrics.collectors=[]"]
FOLDERS = ("runs/a", "runs/deep/b")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with chdir(home := tmp_path_factory.mktemp("sweep")):
        for seed, folder in enumerate(FOLDERS):
            run(*BRIEF, f"seed={seed}", f"run_dir={folder}")
    return home / "runs"


@pytest.fixture
def sweep(trained):
    shutil.copytree(trained, "runs")


def kept(folder):
    return {path: json.loads(path.read_text()) for path in kept_paths(Path(folder))}


def evaluate_all(*more):
    return dqn("evaluate", "checkpoint=runs", "episodes=4", "jobs=1", *more)


def test_every_run_is_scored_as_it_would_be_alone_and_only_once(sweep, capsys):
    assert evaluate_all() == 0
    for folder in FOLDERS:
        ((path, result),) = kept(folder).items()
        assert dqn("evaluate", f"checkpoint={folder}", "episodes=4", "output=alone") == 0
        assert result == json.loads(Path("alone/evaluation.json").read_text())
        assert path.parent.name == "default"
    path.write_text("{")
    capsys.readouterr()
    assert evaluate_all() == 0
    printed = capsys.readouterr().out
    assert "of which 1 already" in printed
    assert f"[1/1] deep/b: {result['mean']:.1f}" in printed
    assert kept(folder) == {path: result}
    assert evaluate_all("again=true") == 0
    assert "[2/2]" in capsys.readouterr().out


def test_no_result_overwrites_another(sweep):
    ways = ["seed=0", "seed=1", "episodes=5", "epsilon=0.5", "preprocessing.max_episode_frames=5"]
    for way in ways:
        assert evaluate_all(way) == 0
    run("resume=runs/a", "runner.total_steps=260")
    assert evaluate_all() == 0
    results = kept("runs/a")
    assert (len(results), len(kept("runs/deep/b"))) == (6, 5)
    by_name = {path.parent.name: result for path, result in results.items()}
    assert set(by_name) == {"default", "epsilon_0.5", "max_episode_frames_5"}
    assert by_name["max_episode_frames_5"]["scores"] == [5] * 4


def test_the_best_policy_and_the_snapshots_are_scored(sweep):
    assert evaluate_all("policy=snapshots") == evaluate_all("policy=best") == 0
    steps = {result["policy_file"]: result["policy_steps"] for result in kept("runs/a").values()}
    assert steps == {
        "best.safetensors": summary("runs/a")["best_step"],
        "snapshots/step-000000000120.safetensors": 120,
        "snapshots/step-000000000240.safetensors": 240,
    }
    assert dqn("evaluate", "checkpoint=runs/a", "policy=best", "episodes=1") == 0
    assert (
        json.loads(Path("runs/a/evaluation.json").read_text())["policy_file"] == "best.safetensors"
    )


def test_a_run_that_cannot_be_scored_does_not_stop_the_others(sweep):
    Path("runs/a/policy.safetensors").write_bytes(b"cut")
    assert "1 could not be scored" in evaluate_all()
    shutil.rmtree("runs/a/snapshots")
    assert "a: There is nothing to score" in evaluate_all("policy=snapshots")
    assert (len(kept("runs/a")), len(kept("runs/deep/b"))) == (0, 3)
    assert "gif is for one policy" in evaluate_all("gif=true")


@pytest.mark.slow
def test_jobs_side_by_side_give_the_same_results(sweep):
    assert evaluate_all("policy=snapshots") == 0
    expected = [kept(folder) for folder in FOLDERS]
    for folder in FOLDERS:
        shutil.rmtree(f"{folder}/evaluations")
    assert evaluate_all("policy=snapshots", "jobs=2") == 0
    assert [kept(folder) for folder in FOLDERS] == expected


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_jobs_end_with_the_command(sweep, number):
    arguments = ["-m", "dqn", "evaluate", "checkpoint=runs", "episodes=100000", "jobs=2"]
    with subprocess.Popen([sys.executable, *arguments], env=ENVIRONMENT) as command:
        wait_for(lambda: len(psutil.Process(command.pid).children()) > 2)  # and a resource tracker
        jobs = psutil.Process(command.pid).children()
        command.send_signal(number)
        assert command.wait(60) in (130, -signal.SIGKILL)
    wait_for(lambda: not any(job.is_running() and job.status() != "zombie" for job in jobs))


def test_overrides_reach_the_emulator_and_leave_the_default_result_alone():
    make_policy("env=breakout", "agent=fast", "preprocessing.max_episode_frames=200")
    brief = ["evaluate", "checkpoint=policy.safetensors", "episodes=3", "epsilon=0", "workers=0"]
    assert dqn(*brief, "preprocessing.sticky_probability=0.25") == 0  # as it was trained
    assert not Path("evaluation.json").exists()
    assert dqn(*brief) == 0
    default = Path("evaluation.json").read_text()
    brief += ["preprocessing.sticky_probability=0"]
    assert dqn(*brief) == 0
    assert dqn(*brief, "preprocessing.noop_min_frames=40", "preprocessing.noop_max_frames=40") == 0
    assert Path("evaluation.json").read_text() == default
    results = {path.parent.name.removeprefix("epsilon_0"): r for path, r in kept(".").items()}
    assert len(results) == len(kept(".")) == 3
    assert results[""]["lengths"] == [50] * 3
    assert results["-sticky_probability_0"]["distinct_episodes"] == 1
    noops = results["-noop_max_frames_40-noop_min_frames_40-sticky_probability_0"]
    assert (noops["lengths"], noops["protocol"]["sticky_probability"]) == ([40] * 3, 0)

    for override, message in {
        "preprocessing.size=64": "from (4, 84, 84) to (4, 64, 64)",
        "preprocessing.full_action_set=true": "actions from (4,) to (18,)",
        "preprocessing.sticky_actions=0": "Did you mean preprocessing.sticky_probability?",
        "preprocessing.noop_min_frames=5": "Set both.",
        "preprocessing.sticky_probability=1": "should be less than 1",
        "env.id=pong": "cannot change env.id",
    }.items():
        assert message in dqn(*brief, override)
    assert "Override single keys" in dqn(*brief[:2], "preprocessing=nature")
    assert len(kept(".")) == 3


def test_a_policy_plays_another_variant_of_its_game():
    make_policy("env=freeway", "agent=fast", "preprocessing.max_episode_frames=40")
    brief = ["evaluate", "checkpoint=policy.safetensors", "episodes=1", "workers=0"]
    assert dqn(*brief, "env.mode=3", "env.difficulty=1") == 0
    ((path, result),) = kept(".").items()
    assert path.parent.name == "difficulty_1-mode_3"
    assert (result["env"]["mode"], result["env"]["difficulty"]) == (3, 1)
    assert "env.mode=99" in dqn(*brief, "env.mode=99")  # which only the emulator can refuse


def test_an_override_that_changes_nothing_is_reported(sweep, capsys):
    assert (
        evaluate_all("preprocessing.sticky_probability=0", "preprocessing.clip_rewards=false") == 0
    )
    printed = capsys.readouterr().out
    assert "sticky_probability has no effect, because this env is not an Atari game" in printed
    assert "clip_rewards has no effect" in printed
    assert [path.parent.name for path in kept("runs/a")] == ["default"]


def test_a_long_protocol_has_a_name_that_fits_and_is_its_own():
    overrides = {f"preprocessing.key_number_{number}": number for number in range(30)}
    names = {protocol_name(overrides | {"z": last}) for last in (1, 2, "../x")}
    assert len(names) == 3
    assert all(len(name) < 120 and "/" not in name for name in names)
