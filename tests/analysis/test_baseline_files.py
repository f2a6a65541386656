"""The files that people have for baselines: tables of episodes, files of seeds, and logs."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from dqn.analysis.baselines.paths import agent_and_seed, game_in
from dqn.analysis.baselines.sources import load_baselines
from dqn.analysis.curves import CurveMaker
from dqn.errors import DqnError

from made_runs import make_run
from reports import report, rows, study, text

GAME = "CartPole-v1"
PROGRESS = (
    "time/episodes,rollout/ep_rew_mean,time/total_timesteps,eval/mean_reward\n"
    "4,10.0,1400,\n,,1500,33.0\n8,20.0,2800,\n12,30.0,2900,\n,,3000,44.0\n"
)


@pytest.fixture(autouse=True)
def our_run():
    make_run("a", GAME, 0, 31, steps=3000)


def put(name, content):
    path = Path("theirs", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def monitor(episodes, env_id=GAME, began=100.0):
    """Each episode is (score, length, seconds)."""
    lines = [f"#{json.dumps({'t_start': began, 'env_id': env_id})}\nr,l,t"]
    return "\r\n".join(lines + [",".join(map(str, one)) for one in episodes]) + "\r\n"


def finals(kind="final_training", **keys):
    cells = study(baselines="theirs", **keys).cells
    return {c.variant.name: [s.mean for s in c.scores(kind)] for c in cells if not c.results}


def test_a_row_for_each_episode_is_averaged_as_our_episodes_are():
    lines = [f"{GAME},{step},{200 if step == 3000 else 10}\n" for step in range(20, 3001, 20)]
    put("old.csv", "game,steps,score\n" + "".join(lines))
    report("baselines=theirs", "scores=train")
    _, theirs = rows("scores.csv")
    assert float(theirs["final_training_mean"]) == pytest.approx((14 * 10 + 200) / 15)
    assert theirs["budget"] == "3,000 steps"
    assert r"\textbf{30.0} & 22.7" in text("scores.tex")
    assert "frames" not in text("scores.tex")
    assert float(rows("curves.csv", variant="old")[-1]["value"]) == (7 * 10 + 200) / 8


def test_episodes_that_end_together_are_no_further_seeds():
    lines = [f"{GAME},{step},10\n" for step in range(100, 3001, 100)] + [f"{GAME},3000,50\n"]
    put("old.csv", "game,steps,score\n" + "".join(lines))
    assert finals() == {"old": [20]}


def test_the_episodes_of_an_evaluation_become_its_mean():
    lines = [f"{GAME},{seed},3000,{n},{seed + n},eval\n" for seed in (0, 1) for n in (0, 10)]
    put("old.csv", "game,seed,steps,episode,score,phase\n" + "".join(lines))
    assert finals("final_evaluation") == {"old": [5, 6]}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (f'game,"size (M, roughly)",steps,score,std\n{GAME},7,3000,20,0.5\n', 20),
        (f'game;size (M, roughly);"two\nlines";steps;score\n{GAME};7;8;3.000;20,5\n', 20.5),
        (f"game\tsteps\tscore\n{GAME}\t1000\t0.250\n{GAME}\t3000\t41.125\n", 41.125),
        (f"game\tsteps\tscore\n{GAME}\t1000\t0,250\n{GAME}\t3000\t41,125\n", 41.125),
        (f"game\tsteps\tscore\n{GAME}\t3,000\t1,125\n", 1125),
        (f"game,steps,score\n{GAME},1000,1\ngame,steps,score\n{GAME},3 000,\u22122.5\n", -2.5),
    ],
)
def test_each_value_comes_from_its_column_in_the_files_number_format(content, expected):
    put("old.csv", content)
    assert finals() == {"old": [expected]}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
def test_no_letter_of_a_name_is_replaced(encoding, capsys):
    table = f"agent,game,steps,score\r\nNet-é,{GAME},3000,20\r\nNet-è,{GAME},3000,50\r\n"
    put("old.csv", table.encode(encoding))
    assert finals() == {"Net-é": [20], "Net-è": [50]}
    assert ("is read as Windows-1252" in capsys.readouterr().out) == (encoding == "cp1252")


@pytest.mark.parametrize(
    ("name", "header", "cells"),
    [
        ("{}.csv", "agent,game,seed", f"DrQ,{GAME},{{}}"),
        ("part{}.csv", "agent,game", f"DrQ,{GAME}"),
        ("DrQ_seed{}.csv", "game", GAME),
        ("DrQ/seed-{}.csv", "game", GAME),
        ("seed{}/DrQ.csv", "game", GAME),
        ("DrQ/cartpole-v1/{}.csv", "note", "none"),
    ],
)
def test_one_file_for_each_seed(name, header, cells):
    for seed in (0, 1, 2):
        put(name.format(seed), f"{header},steps,score\n{cells.format(seed)},3000,{seed + 10}\n")
    assert finals() == {"DrQ": [10, 11, 12]}


@pytest.mark.parametrize(
    ("names", "last", "message"),
    [
        (("a_seed0.csv", "a-seed0.csv"), "3000,2", "Both have seed 0"),
        (("a.csv", "a.tsv"), "3000,1", "If they are seeds"),  # a copy
        (("a.csv", "a.tsv"), "6000,2", "If they are seeds"),  # its second half
        (("drq/scores.csv", "spr/scores.csv"), "3000,2", "If they are seeds"),
    ],
)
def test_files_that_may_not_be_seeds_are_not_averaged(names, last, message):
    for name, cells in zip(names, ("3000,1", last), strict=True):
        put(name, f"game,steps,score\n{GAME},{cells}\n")
    with pytest.raises(DqnError, match=message):
        finals()


def test_stable_baselines3s_folders_give_a_seed_for_each_run():
    for run in (1, 2):
        folder = f"dqn/{GAME}_{run}"
        for env in (0, 1):  # their 20 episodes end in turn, at every 145th step
            episodes = [(10 * run + env + n, 145, n + env / 2) for n in range(10)]
            put(f"{folder}/{env}.monitor.csv", monitor(episodes))
        path = put(f"{folder}/progress.csv", PROGRESS).with_name("evaluations.npz")
        np.savez(path, timesteps=[1500, 3000], results=[[1, 2], [run, 9]], ep_lengths=[[1, 1]] * 2)
    assert finals() == {"dqn (published)": [19.5, 29.5]}
    assert finals("final_evaluation") == {"dqn (published)": [5, 5.5]}
    found = study(baselines="theirs")
    assert found.cells[1].budget == "3,000 steps"
    assert [flag for flag in found.flags if "baseline" in flag.kind] == []
    line = CurveMaker(found).scores("training", "frames").lines[-1]
    assert (line.x[-1], line.seeds[-1]) == (2900, 2)


def test_monitors_that_did_not_run_together_are_seeds():
    for seed in (0, 1):
        put(f"sb3/{seed}.monitor.csv", monitor([(7, 1500, 1), (7, 1500, 2)], began=100 * seed))
    assert finals() == {"sb3": [7, 7]}


def test_a_resumed_monitor_keeps_its_order():
    put("sb3/monitor.csv", monitor([(n, 100, n % 20) for n in range(30)]))
    assert finals() == {"sb3": [28]}


def test_a_progress_file_has_both_phases_and_takes_the_only_game():
    put("ppo/progress.csv", PROGRESS)
    assert (finals(), finals("final_evaluation")) == ({"ppo": [25]}, {"ppo": [44]})
    assert "baseline game" in [flag.kind for flag in study(baselines="theirs").flags]
    make_run("b", "pong", 0, 1)
    with pytest.raises(DqnError, match="lacks the column game, and the report has 2 games"):
        finals()


def test_a_log_of_another_game_is_not_taken_for_ours():
    put("ppo/Acrobot-v1_1/progress.csv", PROGRESS)
    put("a2c/monitor.csv", monitor([(1, 3000, 1)], "MountainCar-v0"))
    assert finals() == {}
    put("ppo.csv", PROGRESS)
    flags = study(baselines=("theirs/a2c", "theirs/ppo.csv")).flags
    assert [flag.where for flag in flags if flag.kind == "no baseline"] == ["theirs/a2c"]


@pytest.mark.parametrize(
    ("env_id", "frames", "sticky"), [("PongNoFrameskip-v4", 1000, 0), ("ALE/Pong-v5", 4000, 0.25)]
)
def test_an_atari_id_tells_what_a_monitor_counts_and_whether_actions_stick(env_id, frames, sticky):
    put("monitor.csv", monitor([(-21, 1000, 1)], env_id))
    (series,) = load_baselines(["theirs"], ["pong"], None)
    assert (series.frames.tolist(), [*series.rules.values()]) == ([frames], [sticky])


def test_tensorboards_exports():
    for run in (1, 2):
        for tag, score in (("rollout_ep_rew_mean", run), ("eval_mean_reward", 10 * run)):
            table = f"Wall time,Step,Value\n1.7e9,1000,0.0\n1700000001.25,3000,{score}.5\n"
            put(f"run-DQN_{run}-tag-{tag}.csv", table)
    assert (finals(), finals("final_evaluation")) == ({"DQN": [1.5, 2.5]}, {"DQN": [10.5, 20.5]})


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("logs/DQN_12/monitor.csv", ("DQN", "12", None)),
        ("nstep_3.monitor.csv", ("nstep_3", "", None)),
        ("rainbow_space_invaders_seed=4.csv", ("rainbow", "4", "space_invaders")),
        ("qrdqn/PongNoFrameskip-v4_2/evaluations.npz", ("qrdqn", "2", "PongNoFrameskip-v4")),
        (f"run-{GAME}__c51__3__1700000000-tag-charts_episodic_return.csv", ("c51", "3", GAME)),
        ("progress.csv", ("Baseline", "", None)),
    ],
)
def test_a_path_names_the_agent_the_seed_and_the_game(path, expected):
    assert (*agent_and_seed(Path(path), [GAME]), game_in(Path(path), [GAME])) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "game,steps,points\nx,1,2\n", "lacks the column score. Its header is game, st"),
        ("a.csv", "steps,score\n1,2\n", "lacks the column game."),
        ("a.csv", "", "and the column score. Its header is missing"),
        ("a.csv", "game,steps,score,score\nx,1,2,3\n", "line 1: two columns are called score"),
        ("a.csv", 'game,steps,score,note\nx,1,2,"oh\nx,2,3,\n', "line 2: it is not CSV"),
        ("a.csv", b"game,steps,score\n\x81\x8d,1,2\n", "Save it as CSV UTF-8"),
        ("monitor.csv", "#{}\nr,t\n1,2\n", "lacks the column l."),
        ("progress.csv", "time/total_timesteps,train/loss\n1,2\n", "column rollout/ep_rew_mean or"),
        ("a.csv", "Wall time,Value\n1,2\n", "lacks the column steps"),
        ("run-a-tag-train_loss.csv", "Wall time,Step,Value\n1,2,3\n", "which is no score"),
        ("evaluations.npz", "PK\x03\x04", "is cut short"),
    ],
)
def test_a_refusal_names_what_is_missing(name, content, message):
    put(name, content)
    with pytest.raises(DqnError, match=re.escape(message)):
        finals()


def test_an_archive_without_results_is_refused():
    np.savez(put("evaluations.npz", ""), timesteps=[1])
    with pytest.raises(DqnError, match="lacks the array results"):
        finals()
