"""Published results beside ours. All the data here is made up."""

import re
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest

from dqn.analysis.baselines import dopamine
from dqn.analysis.baselines.sources import load_baselines
from dqn.analysis.curves import CurveMaker
from dqn.errors import ConfigError, DamagedFileError, DqnError

from made_runs import make_run
from reports import dopamine_json, report, rows, study, text


def publish(**files):
    Path("published").mkdir(exist_ok=True)
    for name, content in files.items():
        Path("published", name).write_text(content)


def finals(found, kind="final_training"):
    return {cell.variant.name: [s.mean for s in cell.scores(kind)] for cell in found.cells}


def test_they_are_drawn_and_ranked_at_our_budget_against_our_training_scores():
    for seed in (0, 1):
        make_run(f"m{seed}", "ms_pacman", seed, 121, steps=750_000, games=30)
    publish(**{"mspacman_CNN.json": dopamine_json(), "mspacman_CNN.vg.json": "{}"})
    drawn = report("baselines=published")

    ours, dqn, rainbow = rows("scores.csv")
    assert (dqn["variant"], dqn["budget"]) == ("DQN (Dopamine)", "3,000,000 frames")
    assert (dqn["final_training_mean"], dqn["final_evaluation_mean"]) == ("21.0", "")
    # The 10 episodes of our last million frames score 84, 88, ..., 120.
    assert (ours["final_training_mean"], ours["final_training_episodes"]) == ("102.0", "10")
    assert r"& 102.0 $\pm$ 0.0 & 21.0 $\pm$ 1.0 & \textbf{121.0 $\pm$ 1.0}" in text("scores.tex")
    assert {row["variant"] for row in rows("aggregates.csv", score="final_evaluation")} == {"dqn"}
    assert len(rows("aggregates.csv", score="final_training", statistic="IQM")) == 3
    line, *theirs = drawn["training-frames"].axes[0].lines
    assert line.get_xydata()[-1].tolist() == [3e6, 102]
    assert theirs[0].get_xydata().tolist() == [[1e6, 1], [2e6, 11], [3e6, 21]]
    assert len(drawn["training-time"].axes[0].lines) == 1
    assert rainbow["protocol"] == ours["protocol"]
    assert rows("flags.csv") == []
    assert "github.com/google/dopamine" in text("report.html")


@pytest.mark.parametrize("seed_after_seed", [False, True])
def test_both_orders_of_dopamines_files_give_the_same_seeds(seed_after_seed):
    make_run("a", "pong", 0, 1, steps=875_000)
    make_run("b", "CartPole-v1", 0, 1, agent="another protocol")
    publish(**{"pong.json": dopamine_json(seed_after_seed=seed_after_seed)})
    found = study(baselines="published")
    assert finals(found)["DQN (Dopamine, legacy)"] == [25, 26, 27]  # halfway between two windows
    assert finals(found)["Rainbow (Dopamine, legacy)"] == [125, 126]
    assert found.variants[1].protocol == found.variants[2].protocol
    rainbow = CurveMaker(found).scores("training", "frames").lines[-1]
    assert rainbow.y.value.tolist() == [101, 111, 121, 130.5]
    assert rainbow.seeds.tolist() == [3, 3, 3, 2]


def test_what_is_unlike_is_flagged_beside_the_figure_and_not_ranked():
    nature = {"preprocessing": {"sticky_probability": 0, "noop_max_frames": 30}}
    for game in ("pong", "boxing"):
        make_run(game, game, 0, 1, settings=nature)
    publish(**{"pong_CNN.json": dopamine_json()})
    drawn = report("baselines=published", "variants=Rainbow")

    difference = "had sticky actions 0.25, no no-ops, and ours no sticky actions, 0-30 no-op frames"
    notes = " ".join(
        word for one in drawn["training-frames"].texts for word in one.get_text().split()
    )
    assert difference in notes
    assert "more than our runs had" in notes
    assert re.search(
        f"<figcaption>Training score against frames[^<]*{difference}", text("report.html")
    )
    kinds = {row["kind"] for row in rows("flags.csv", where="Rainbow (Dopamine)")}
    assert kinds == {"baseline protocol", "baseline budget", "no baseline"}
    assert r"101.0 $\pm$ 1.0$^\dagger$" in text("scores.tex")
    assert r"\textbf" not in text("scores.tex")
    assert {row["variant"] for row in rows("aggregates.csv")} == {"dqn"}


def test_another_mode_of_a_game_is_another_protocol():
    make_run("a", "pong", 0, 1, steps=250_000, env={"mode": 1})
    publish(**{"pong.json": dopamine_json()})
    (flag,) = study(baselines="published").flags
    assert flag.meaning == "Their training had the game's default variant, and ours mode 1."


PLAIN = "agent,game,seed,frames,score\nDrQ,pong,0,200000,-8.5\nDrQ,pong,0,1400000,1234.25\n"


@pytest.mark.parametrize(
    "saved",
    [
        PLAIN.encode(),
        PLAIN.replace("5\nDrQ", "5\n DRQ").encode(),
        PLAIN.replace("pong", "\uff50\uff4f\uff4e\uff47", 1).encode(),  # in full-width letters
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.replace(",", "\t").encode("utf-16"),
        b"Table 2\n\nScore;Frames;Env;Method\n"
        b"1.234,25;1.400.000;Pong;DrQ\n;;;\n-8,5;200.000;Pong;DrQ",
        b'algorithm,env_id,step,return\nDrQ,PongNoFrameskip-v0,50k,-8.5\nDrQ,ALE/Pong-v5,3.5e5,"1,234.25"',
        b",game,frames,mean,note\n0,pong,0.2M,-8.5,\n1,pong,1M,n/a,\n2,pong,1.4M,1234.25,best\n",
    ],
)
def test_a_csv_file_reads_the_same_however_it_was_saved(saved):
    Path("DrQ.csv").write_bytes(saved)
    (series,) = load_baselines(["DrQ.csv"], ["pong"], None)
    assert (series.agent, series.game, series.phase) == ("DrQ", "pong", "training")
    assert np.array(series.seeds).tolist() == [[[2e5, 1.4e6], [-8.5, 1234.25]]]


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ("game,DQN,Rainbow\npong,1,2\n", "lacks the column frames or steps, and the column score"),
        (PLAIN.replace("-8.5", "1-Mar"), "line 2: the score '1-Mar' is not a number"),
        (PLAIN.replace("200000", "0.5"), "line 2: the frames '0.5' is not a count"),
        (PLAIN.replace("1400000", "200000"), "line 3: line 2 has a score for this seed"),
        (PLAIN.replace("\nDrQ", "\n", 1), "line 2: the agent is blank"),
        (
            "game;frames;score\npong;1000;1.234\n",
            "may have a decimal mark or a thousands separator",
        ),
    ],
)
def test_a_csv_file_that_is_unclear_is_refused_by_line(saved, message):
    Path("a.csv").write_text(saved)
    with pytest.raises(DamagedFileError, match=message):
        load_baselines(["a.csv"], ["pong"], None)


def test_a_csv_file_may_state_its_phase_and_protocol():
    make_run("a", "pong", 0, 1)
    table = "agent,game,frames,score,phase,sticky\n"
    publish(**{"a.csv": table + "A,pong,4000,5,eval,yes\nB,pong,4000,6,eval,no\ndqn,pong,4000,7,,"})
    found = study(baselines="published/a.csv")
    assert finals(found, "final_evaluation") == {
        "dqn": [1],
        "A": [5],
        "B": [6],
        "dqn (published)": [],
    }
    assert [flag.where for flag in found.flags] == ["B", "dqn (published)"]
    ours, alike, unlike, _ = (variant.protocol_of("evaluation") for variant in found.variants)
    assert ours == alike != unlike

    publish(**{"b.csv": table + "A,Pong,8000,5,eval,yes"})
    with pytest.raises(ConfigError, match=r"A has two curves for pong, in .*a.csv and in .*b.csv"):
        study(baselines="published")
    with pytest.raises(ConfigError, match="Did you mean dopamine"):
        study(baselines="dopamin")


def test_downloads_are_checked_and_cached_and_can_be_done_by_hand(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for game in ("pong", "ms_pacman", "tetris"):  # Dopamine has no Tetris
        make_run(game, game, 0, 1, steps=250_000)
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    def cached():
        return sorted(path.name for path in Path("cache").rglob("*.json"))

    publish(**{"mspacman_CNN.json": dopamine_json(500)})
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "published")) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        download = partial(study, baselines="dopamine", baselines_url=url)
        try:
            for content in (None, "<html>Sign in</html>", dopamine_json()[:-20], "[]"):
                if content:
                    publish(**{"pong_CNN.json": content})
                with pytest.raises(DqnError, match=r"Cannot download pong_CNN\.json"):
                    download()
                assert cached() == ["mspacman_CNN.json"]
            publish(**{"pong_CNN.json": dopamine_json()})
            means = [[s.mean for s in c.scores("final_training")] for c in download().cells]
        finally:
            server.shutdown()
    assert asked == ["/mspacman_CNN.json", *["/pong_CNN.json"] * 5]
    assert (means[1], means[4]) == ([500, 501, 502], [0, 1, 2])

    assert len(download().cells) == 7  # with the server gone
    (pong,) = Path("cache").absolute().rglob("pong_CNN.json")
    pong.write_text("[")
    with pytest.raises(DqnError) as offline:
        download()
    assert re.findall(r"^  (\S+)$", str(offline.value), re.M) == [
        *(f"{url}/pong_CNN.json", str(pong.parent))
    ]
    pong.write_text(dopamine_json())
    assert len(download().cells) == 7
    assert re.search(r"/[0-9a-f]{40}/", dopamine.URL)
