"""`dqn play` through its real server. test_play_browser.py has the page."""

import base64
import http.client
import io
import json
import queue
import socket
import threading
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from unittest import mock

import minari
import numpy as np
import pytest
from PIL import Image
from shaped_envs import shaped

from dqn import api
from dqn.envs import make_game
from dqn.evaluation.evaluator import game_seed
from dqn.evaluation.play import command, follower, server
from dqn.evaluation.play.keyboard import Keyboard
from dqn.runs import live_policy
from dqn.runs.policy import Policy
from dqn.settings import PlaySettings
from dqn.support.part_state import encode
from dqn.training.supervisor import RunSupervisor

from playing import WALK
from policies import make_policy
from running import CARTPOLE, assert_same_run, dqn, run, same_arrays, toy, wait_for

POLICY = Path("policy.safetensors")


class Page:
    """Does what the page's script does."""

    def __init__(self, served):
        self.served = served

    def fetch(self, path, body=None, secret=None, **headers):
        secret = self.served.secret if secret is None else secret
        with closing(http.client.HTTPConnection(*self.served.server_address, timeout=30)) as link:
            link.request("GET" if body is None else "POST", f"/{secret}/{path}", body, headers)
            response = link.getresponse()
            return response.status, response.read(), response.headers

    def send(self, **request):
        assert self.fetch("request", json.dumps(request))[0] == 200

    def until(self, condition=lambda view: True, **fields):
        deadline, view = time.monotonic() + 30, {"version": 0}
        while True:
            view = json.loads(self.fetch(f"view-after/{view['version']}")[1]) or view
            if view["version"] and fields.items() <= view.items() and condition(view):
                return view
            assert time.monotonic() < deadline, view | {"screens": None, "input": None}


@contextmanager
def playing(checkpoint=POLICY, **settings):
    """Runs the command in a thread, and ends it with what Ctrl-C raises."""
    given = {"port": 0, "paused": True, "trust": True, "device": "cpu"} | settings
    started, keep_playing = queue.SimpleQueue(), command.keep_playing

    def tell(session, served, about):
        started.put(served)
        return keep_playing(session, served, about)

    with mock.patch.object(command, "keep_playing", tell):
        checked = PlaySettings(checkpoint=checkpoint and str(checkpoint), **given)
        thread = threading.Thread(target=command.play, args=(checked,), daemon=True)
        thread.start()
        served = started.get(timeout=30)
    try:
        yield Page(served)
    finally:
        served.requests = mock.Mock(**{"get.side_effect": KeyboardInterrupt})
        thread.join()


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(command, "IDLE_SECONDS", 0.01)
    monkeypatch.setattr(follower, "LOOK_SECONDS", 0)


def pixels(data_url):
    return np.array(Image.open(io.BytesIO(base64.b64decode(data_url.partition(",")[2]))))


def cell(view):
    (red,) = np.flatnonzero((pixels(view["screens"][-1])[0, ::10] == (255, 0, 0)).all(-1))
    return red


def q_values(view):
    return [action["q"] for action in view["actions"]]


def test_the_view_has_the_emulators_screen_the_agents_input_and_its_q_values():
    policy = make_policy("env=breakout", "agent=fast")
    game = make_game(policy.env, policy.preprocessing, game_seed(3, 0))
    game.reset()
    with playing(seed=3) as page:
        first = page.until(step=0)
        assert np.array_equal(pixels(first["screens"][0]), game.ale.getScreenRGB())
        page.send(action=2)
        view = page.until(step=1, paused=True)
    game.footage = [game.ale.getScreenRGB()]
    frame = game.step(2).frame
    pooled = np.maximum(game.footage[1:], game.footage[:-1])
    assert np.array_equal([pixels(screen) for screen in view["screens"]], pooled)
    assert view["step_seconds"] == pytest.approx(4 / 60)
    observation = np.array([pixels(one)[..., 0] for one in view["input"]["pictures"][0]["frames"]])
    assert np.array_equal(observation[-1], frame[0])
    expected = policy.build().q_values(observation[None])[0]
    assert q_values(view) == pytest.approx(expected, rel=1e-4)
    assert view["next"] == view["greedy"] == expected.argmax()
    assert [action["keys"] for action in view["actions"]] == ["", "Space", "→", "←"]


def test_the_agent_plays_the_episodes_that_evaluation_scores():
    make_policy("env=cartpole")
    scored = api.load_policy(POLICY).evaluate(3, seed=5, epsilon=0.5)
    assert len({episode.score for episode in scored}) > 1
    no_window = mock.patch("gymnasium.envs.classic_control.CartPoleEnv.render", side_effect=OSError)
    with no_window, playing(seed=5, epsilon=0.5, speed=100, paused=False) as page:
        results = page.until(lambda view: len(view["results"]) >= 3)["results"][::-1]
    assert [(one["episode"], one["score"], one["human_steps"]) for one in results[:3]] == [
        (number, episode.score, 0) for number, episode in enumerate(scored, 1)
    ]


def test_the_keyboard_takes_over_steps_and_hands_back():
    make_policy(*WALK)
    with playing() as page:
        page.send(step=True)
        moved = cell(page.until(step=1))
        assert moved in (3, 5)
        page.send(restart=True, human=True)
        assert cell(page.until(episode=2, step=0, next=None)) == 4

        for keys in (["←"], [], ["0"], []):  # while paused, each press is one step
            page.send(keys=keys)
        assert cell(page.until(step=2, next=None)) == 2
        page.send(action=7)  # which this env lacks
        page.send(paused=False, speed=0.1, keys=["→"])
        page.send(keys=[])
        assert cell(page.until(step=3, next=None)) == 3
        page.send(keys=["→"], speed=100)
        (result,) = page.until(lambda view: view["results"])["results"][-1:]
        assert (result["score"], result["steps"], result["human_steps"]) == (6, 8, 8)

        page.send(human=False, paused=True, restart=True)
        view = page.until(human=False, step=0)
        assert view["next"] == view["greedy"]


def test_neither_the_agent_nor_the_user_takes_an_illegal_action():
    make_policy(*shaped(mask="info"), "env.action_mask=true")
    with playing(epsilon=1, speed=100) as page:
        first = page.until()
        assert [action["legal"] for action in first["actions"]] == [False, True, True]
        assert [q is None for q in q_values(first)] == [True, False, False]
        assert [action["keys"][0] for action in first["actions"]] == ["1", "2", "3"]  # their names
        page.send(action=0)
        page.send(human=True, keys=["1"])
        assert page.until(human=True)["step"] == 0
        page.send(human=False, paused=False)
        result = page.until(lambda view: view["results"])["results"][-1]
    (scored,) = api.load_policy(POLICY, trust=True).evaluate(1, seed=0, epsilon=1)
    assert (result["score"], result["human_steps"]) == (scored.score, 0)


def test_each_part_of_an_observation_is_shown():
    make_policy(*shaped(kind="all"))
    with playing() as page:
        view = page.until()
    sizes = {one["name"]: pixels(one["frames"][-1]).shape for one in view["input"]["pictures"]}
    assert (len(sizes), sizes["grid"], sizes["symbols"]) == (5, (5, 6, 3), (4, 4, 3))
    lines = [line.split() for line in view["input"]["text"].splitlines()]
    assert [line[0] for line in lines] == ["discrete:", "vector:"]
    assert view["screens"]


def test_a_game_that_nobody_watches_stands_still():
    make_policy(*WALK)
    with playing(paused=False) as page:
        time.sleep(0.1)
        assert page.until()["step"] == 0
        page.until(lambda view: view["step"])


@pytest.mark.parametrize(
    ("held", "expected"),
    [
        ([], "NOOP"),
        (["↑"], "NOOP"),
        (["→", "↑"], "RIGHT"),
        (["Space"], "FIRE"),
        (["←", "Space", "7"], "LEFTFIRE"),
    ],
)
def test_held_keys_give_the_nearest_action_that_the_game_has(held, expected):
    names = ["NOOP", "FIRE", "RIGHT", "LEFT", "RIGHTFIRE", "LEFTFIRE"]
    assert names[Keyboard(names, is_atari=True).action(held)] == expected


def test_space_serves_while_an_arrow_is_held_in_breakout():
    make_policy("env=breakout", "agent=fast")
    with playing() as page:
        page.send(human=True)
        for step, (keys, expected) in enumerate(
            [(["←"], "LEFT"), (["←", "Space"], "FIRE"), (["Space", "→"], "RIGHT")], 1
        ):
            page.send(keys=keys)
            view = page.until(step=step)
            assert view["actions"][view["next"]]["name"] == expected


def test_a_short_takeover_is_credited_with_its_own_steps():
    make_policy(*WALK)
    with playing(epsilon=1, speed=100) as page:
        page.send(action=1)
        page.until(step=1)
        page.send(paused=False)
        result = page.until(lambda view: view["results"])["results"][-1]
    assert result["human_steps"] == 1 < result["steps"]


def test_no_live_file_outlasts_its_reader_or_its_run(monkeypatch):
    def live_files():
        return sorted(path.name for path in Path().glob(".live*"))

    policy = make_policy(*WALK)
    Path("summary.json").write_text("{}")
    state = ["running"]
    monkeypatch.setattr(follower, "read_state", lambda _: state)
    trainer, now = live_policy.LiveRequests(Path(), replace(policy, steps=5).save), time.monotonic()
    reader = follower.Follower(POLICY, policy, policy.build(), whole_run=True)

    def ask_and_answer(at):
        reader.update(follow=True)
        trainer.answer(now + at)
        reader.update(follow=True)
        assert (live_files(), reader.policy.steps) == ([live_policy.LIVE_POLICY], 5)

    ask_and_answer(10)
    trainer.answer(now + 50)  # as when the reader was killed, or its tab is hidden
    reader.update(follow=True)
    assert (live_files(), reader.policy.steps) == ([], 5)
    reader.close()
    ask_and_answer(60)
    reader.close()
    assert live_files() == []
    ask_and_answer(70)
    state[0] = "interrupted"
    reader.update(follow=True)
    assert live_files() == []


def test_an_env_that_cannot_draw_is_played_without_a_screen(capsys):
    make_policy(*WALK, "+env.kwargs.draws=false")
    with playing() as page:
        page.send(action=1)
        view = page.until(step=1)
    assert (view["screens"], view["input"]["text"]) == ([], "5")
    assert "pygame is not installed" in view["notes"][0]
    assert view["notes"][0] in capsys.readouterr().out


def test_only_a_page_that_knows_the_secret_gets_in_from_any_host_and_port(capsys):
    make_policy(*WALK)
    with playing() as page:
        assert page.served.socket.getsockname()[0] == "127.0.0.1"
        status, _, headers = page.fetch("", Host="localhost:9999")
        assert (status, headers["Access-Control-Allow-Origin"]) == (200, None)
        assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
        for secret in ("", "wrong", page.served.secret[:-1]):
            for path, body in (("", None), ("view-after/0", None), ("request", '{"step": true}')):
                assert page.fetch(path, body, secret)[0] == 403
        assert page.fetch("server.py")[0] == 404
        for body in ("", "[]", '{"speed": 0}', '{"action": -1}', '{"jump": 1}', " " * 5000):
            assert page.fetch("request", body)[0] == 400
        page.send(speed=2)
        assert page.until(speed=2)["step"] == 0
    printed = capsys.readouterr()
    assert page.served.url in printed.out
    assert printed.err == ""
    with server.serving(0) as other:
        assert other.secret != page.served.secret


def test_it_follows_a_training_run_between_checkpoints_and_changes_nothing(monkeypatch):
    monkeypatch.setattr(live_policy, "LOOK_SECONDS", 0)
    monkeypatch.setattr(follower, "REQUEST_SECONDS", 0)
    brief = [*CARTPOLE, "runner.total_steps=160", "runner.iteration_steps=160"]
    poll, watching, pages = RunSupervisor.poll, playing("run"), []

    def watched_poll(supervisor, **options):
        if supervisor.runner.progress.steps != 140:
            return poll(supervisor, **options)
        pages.append(page := watching.__enter__())
        page.until(policy_steps=0, run_state="running")
        wait_for(Path("run", live_policy.REQUEST).exists)
        poll(supervisor, **options)
        page.until(policy_steps=140)
        live = Policy.load(Path("run", live_policy.LIVE_POLICY)).weights
        assert same_arrays(live, supervisor.runner.agent.policy.weights())

    with mock.patch.object(RunSupervisor, "poll", watched_poll):
        run(*brief, "run_dir=run")
    view = pages[0].until(policy_steps=160, run_state="finished")
    watching.__exit__(None, None, None)
    final = api.load_policy("run")
    start = final.make_envs().observations[0]
    assert q_values(view) == pytest.approx(final.q_values(start), rel=1e-4)
    assert not Path("run", live_policy.LIVE_POLICY).exists()
    run(*brief, "run_dir=unwatched")
    assert_same_run("run", "unwatched")


def test_a_newer_file_gives_only_its_weights_and_only_if_they_are_wanted():
    policy = make_policy(*WALK)
    with playing(follow=False) as page:
        before = q_values(page.until())
        diverged = {n: a if a.dtype == bool else a * np.nan for n, a in policy.weights.items()}
        diverged = {name: np.asarray(array) for name, array in diverged.items()}
        replace(policy, steps=7, weights=diverged).save(POLICY)
        page.send(step=True)
        assert page.until(step=1)["policy_steps"] == 0
        page.send(follow=True)
        assert q_values(page.until(policy_steps=7)) == [None, None]

        Path("strangers_code.py").write_text("open('ran', 'w')")
        env = policy.env.model_copy(update={"id": "strangers_code:Env-v0"})
        replace(policy, steps=8, env=env).save(POLICY)
        page.until(lambda view: "another env" in "".join(view["notes"]), policy_steps=7)
        POLICY.write_text("damaged")
        page.until(lambda view: "damaged" in "".join(view["notes"]), policy_steps=7)

        replace(policy, steps=9).save(POLICY)
        page.send(restart=True)
        assert q_values(page.until(policy_steps=9, notes=[], step=0)) == before
    assert not Path("ran").exists()


def test_newer_weights_bring_their_wrappers_statistics():
    wrapper = "env.wrappers=[gymnasium.wrappers.NormalizeObservation]"
    policy = make_policy(*WALK, wrapper, "agent.network.normalize_input=false")  # so it stays

    def save(steps, mean):
        moments = {"mean": np.array([mean], np.float32), "var": np.ones(1), "count": 1e12}
        state = encode({"moments": {"obs_rms": moments}, "return": None})
        env = policy.env.with_wrapper_states([state])
        replace(policy, steps=steps, env=env).save(POLICY)

    save(0, mean=0)
    with playing() as page:
        assert float(page.until()["input"]["text"]) == pytest.approx(4)
        save(7, mean=100)
        page.until(policy_steps=7)
        page.send(action=1)
        assert float(page.until(step=1)["input"]["text"]) == pytest.approx(-95)
        page.send(restart=True)
        assert float(page.until(episode=2)["input"]["text"]) == pytest.approx(-96)


def test_with_no_key_a_shipped_policy_plays_and_the_page_picks_another():
    with playing(None, trust=False) as page:
        first = page.until(source="pretrained:breakout")
        assert len(first["actions"]) == 4
        assert "pong" in first["pretrained"]["games"]
        page.send(pretrained="../pong")
        page.send(step=True)
        page.until(source="pretrained:breakout", step=1)
        page.send(pretrained="pong")
        assert len(page.until(source="pretrained:pong", step=0)["actions"]) == 6


def test_what_cannot_be_played_is_refused_by_name():
    assert "Say what to record" in dqn("play", "record=mine-v0")
    assert "not both" in dqn("play", "env=cartpole", "checkpoint=pretrained:pong")
    make_policy(*toy("Toy"))
    assert "add trust=true" in dqn("play", f"checkpoint={POLICY}")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = f"port={taken.getsockname()[1]}"
        refusal = dqn("play", f"checkpoint={POLICY}", "trust=true", port)
    assert f"{port} cannot be used: another program has it" in refusal


def test_only_your_own_steps_are_recorded(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", "datasets")
    make_policy(*WALK)
    with playing(record="walk/mine-v0") as page:
        assert page.until(human=True)["recording"]["dataset"] == "walk/mine-v0"
        for keys in [["→"], []] * 4:
            page.send(keys=keys)
        page.until(recording={"dataset": "walk/mine-v0", "episodes": 1, "steps": 4})
        page.send(restart=True)
        page.send(action=0)
        page.send(human=False, step=True)
        page.send(action=1)
        page.until(episode=2, step=3)
    episodes = list(minari.load_dataset("walk/mine-v0"))
    assert [episode.actions.tolist() for episode in episodes] == [[1, 1, 1, 1], [0], [1]]
    assert [episode.terminations[-1] for episode in episodes] == [True, False, False]
    assert episodes[0].observations.ravel().tolist() == [4, 5, 6, 7, 8]


def test_an_env_is_played_without_a_policy(monkeypatch, capsys):
    def one_step(session, served, about):
        session.advance(1)
        raise KeyboardInterrupt

    monkeypatch.setenv("MINARI_DATASETS_PATH", "datasets")
    monkeypatch.setattr(command, "keep_playing", one_step)
    assert dqn("play", "env=playing:Walk-v0", "record=first-v0", "port=0") == 0
    assert "Recorded first-v0 (steps: 1, episodes: 1)" in capsys.readouterr().out
    assert "never overwritten" in dqn("play", "env=cartpole", "record=first-v0", "port=0")
