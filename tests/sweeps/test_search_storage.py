"""An Optuna search that keeps its trials in SQLite."""

import gc
import os
import signal
from contextlib import suppress
from pathlib import Path

import optuna
import pytest
import yaml

from running import CARTPOLE, background, cli, dqn, signal_at, summary, wait_for

STORAGE = "sqlite:///studies/search.db"
SEARCH = ["search=fast", "name=a", *CARTPOLE, f"hydra.sweeper.storage={STORAGE}"]
BRIEF = [*SEARCH, "runner.total_steps=120"]


def trials(study="a"):
    return optuna.load_study(study_name=study, storage=STORAGE).trials


def folders():
    return [path.parent for path in Path("outputs/a").glob("*/summary.json")]


def assert_complete(count):
    """The study has `count` different trials, and each is one finished run with that score."""
    found = trials()
    assert [trial.state.name for trial in found] == ["COMPLETE"] * count
    scores = {}
    for folder in folders():
        config = yaml.safe_load((folder / "config.yaml").read_text())
        assert summary(folder)["status"] == "finished"
        scores[config["agent"]["optimizer"]["learning_rate"]] = summary(folder)["eval_score"]
    assert len(scores) == len(folders()) == count
    assert scores == {t.params["agent.optimizer.learning_rate"]: t.value for t in found}
    best = yaml.safe_load(Path("outputs/a/optimization_results.yaml").read_text())
    assert best["best_value"] == max(scores.values())


@pytest.mark.parametrize(
    ("launcher", "number"),
    [
        ([], signal.SIGTERM),
        pytest.param([], signal.SIGKILL, marks=pytest.mark.slow),
        pytest.param(["launcher=joblib"], signal.SIGINT, marks=pytest.mark.slow),
    ],
)
def test_a_stopped_search_goes_on_to_its_total(launcher, number, capsys):
    search = [*SEARCH, *launcher, "runner.total_steps=200", "hydra.sweeper.n_trials=5"]
    # The third trial waits in mid-run until the signal has been sent.
    Path("slow").mkdir()
    Path("slow/sitecustomize.py").write_text(
        "import glob, time\n"
        "from gymnasium.envs.classic_control import CartPoleEnv as Env\n"
        "step, late = Env.step, lambda: len(glob.glob('outputs/a/*/summary.json')) > 2\n"
        "Env.step = lambda *given: time.sleep(0.2 * late()) or step(*given)\n"
    )
    with background(*search, PYTHONPATH=str(Path("slow").absolute())) as process:
        wait_for(lambda: len(folders()) > 2, process)
        assert "Another command is running the study a" in dqn("train", *search)
        os.killpg(process.pid, number)
        printed = process.communicate(timeout=60)[0]
    assert process.returncode == (-number if number == signal.SIGKILL else 128 + number), printed
    before = trials()
    assert [trial.state.name == "COMPLETE" for trial in before] == [True, True, False, False]

    if launcher:  # joblib's workers would outlive a command in this process
        again = cli(*search)
        code, printed = again.returncode, again.stdout
    else:
        code, printed = dqn("train", *search), capsys.readouterr().out
    assert code == 0
    assert "has finished 2 of 5 trials" in printed
    assert "Resuming from step" in printed
    assert [trial.params for trial in trials()[:4]] == [trial.params for trial in before]
    assert_complete(5)


def test_a_finished_search_runs_nothing_more_until_its_total_is_raised(capsys):
    Path("studies").mkdir()
    with suppress(AssertionError):  # this leaves the half-made database that release 0.1.0 left
        optuna.storages.RDBStorage(STORAGE)
    gc.collect()  # that attempt's connection still locks the file
    assert dqn("train", *BRIEF, "hydra.sweeper.n_trials=1") == 0
    assert dqn("train", *BRIEF, "hydra.sweeper.n_trials=1") == 0
    assert "Jobs: none left to run." in capsys.readouterr().out
    assert dqn("train", *BRIEF, "hydra.sweeper.n_trials=2") == 0
    assert_complete(2)

    for change in ("runner.total_steps=130", "agent.batch_size=4", "agent.n_step=choice(1,3)"):
        refusal = dqn("train", *BRIEF, change)
        assert f"another search. This command would change {change.split('=')[0]} from" in refusal
    assert_complete(2)


def test_a_failed_trial_is_tried_again_in_its_place(monkeypatch):
    search = ["train", *BRIEF, "hydra.sweeper.n_trials=1", "hydra.sweeper.study_name=my study"]
    with monkeypatch.context() as broken:
        broken.setattr("dqn.training.loop.Runner.step", lambda _: 1 / 0)
        assert "1 of 1 jobs failed" in dqn(*search)
    with signal_at(50, signal.SIGTERM):
        assert dqn(*search) == 143
    assert dqn(*search) == 0
    ((trial,), (folder,)) = trials("my study"), folders()
    assert trial.value == summary(folder)["eval_score"]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("hydra.sweeper.storage=search.db", "as in sqlite:///search.db"),
        ("hydra.sweeper.storage=sqlight:///search.db", "as in sqlite:///search.db"),
        ("hydra.sweeper.storage=sqlite://", "as in sqlite:///search.db"),
        ("hydra.sweeper.storage=sqlite:///notes.txt", "file is not a database"),
        ("hydra.sweeper.sampler._target_=optuna.samplers.GridSampler", "Leave the storage out"),
    ],
)
def test_a_storage_that_cannot_work_is_refused_before_any_trial(argument, message):
    Path("notes.txt").write_text("These are not trials. " * 10)
    assert message in dqn("train", *BRIEF, argument)
    assert not folders()


def test_a_search_does_not_mix_trials_from_before_and_after_an_edit(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("my_cost.py").write_text("term = lambda step: -0.1 * step.actions")
    search = ["train", *BRIEF, "+agent.rewards.custom.a.function=my_cost.term"]
    assert dqn(*search, "hydra.sweeper.n_trials=1") == 0
    Path("my_cost.py").write_text("term = lambda step: -10 * step.actions")
    assert "would change the checksum of my_cost" in dqn(*search, "hydra.sweeper.n_trials=2")
