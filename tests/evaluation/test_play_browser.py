"""The page of `dqn play` in a real Chromium, against the real command."""

import re
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from dataclasses import replace
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

import browsing
from playing import WALK
from policies import make_policy
from running import CARTPOLE, ENVIRONMENT, background, summary, wait_for

pytestmark, browser, page = browsing.IN_A_BROWSER, browsing.browser, browsing.page
expect = browsing.expect


@contextmanager
def command(*arguments):
    """Yields the address that the command printed, and ends it with Ctrl-C."""
    with subprocess.Popen(
        [sys.executable, "-m", "dqn", "play", "port=0", "device=cpu", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=ENVIRONMENT,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            yield next(line.split()[1] for line in process.stdout if line.startswith("Open"))
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 0
            assert "Traceback" not in process.stdout.read()
        finally:
            process.kill()


@contextmanager
def in_a_thread(server):
    server.daemon_threads = True
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def tunnel_to(port):
    """Forwards the bytes of another local port, as `ssh -L` does."""

    def pump(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    class Forward(BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as far:
                threading.Thread(target=pump, args=(self.request, far), daemon=True).start()
                pump(far, self.request)

    return in_a_thread(ThreadingTCPServer(("127.0.0.1", 0), Forward))


def paddle(page):
    """Returns where Breakout's red paddle is, from the pixels that the page shows."""
    return page.evaluate(
        """async () => {
            const screen = document.getElementById("screen").cloneNode(); // as the page's changes
            await screen.decode();
            const pen = new OffscreenCanvas(160, 210).getContext("2d");
            pen.drawImage(screen, 0, 0);
            const row = pen.getImageData(8, 190, 144, 1).data;
            return row.findIndex((red, at) => at % 4 == 0 && red == 200) / 4;
        }"""
    )


def test_atari_plays_pauses_steps_and_obeys_the_keyboard_through_a_tunnel(page):
    make_policy("env=breakout", "agent=fast", "preprocessing.sticky_probability=0")
    with command("checkpoint=policy.safetensors") as url, tunnel_to(urlsplit(url).port) as port:
        page.goto(f"http://localhost:{port}{urlsplit(url).path.rstrip('/')}")
        steps, mode = page.locator("#steps"), page.locator("#mode")
        expect(steps).to_have_text(re.compile(r"\d\d"))
        page.get_by_role("button", name="Pause").click()
        expect(mode).to_have_text("Paused.")
        paused_at = int(steps.inner_text())
        page.wait_for_timeout(500)
        page.keyboard.press("n")
        expect(steps).to_have_text(str(paused_at + 1))
        expect(page.locator("#actions button")).to_have_count(4)
        expect(page.locator("#frames img")).to_have_count(4)
        values = [float(text) for text in page.locator("#actions .value").all_inner_texts()]
        assert float(page.locator("#actions .next .value").inner_text()) == max(values)

        page.get_by_role("button", name="Take over").click()
        expect(mode).to_contain_text("Each key")
        page.keyboard.press("p")
        for key, name, arrived in (
            ("ArrowLeft", "LEFT", lambda: paddle(page) == 0),
            ("ArrowRight", "RIGHT", lambda: paddle(page) > 120),
        ):
            page.keyboard.down(key)
            expect(page.locator("#actions .next")).to_contain_text(name)
            wait_for(arrived)
            page.keyboard.up(key)
            expect(page.locator("#actions .next")).to_contain_text("NOOP")
        page.get_by_role("button", name="Pause").focus()
        page.keyboard.down("Space")  # which fires, and does not press the focused button
        expect(page.locator("#actions .next")).to_contain_text("FIRE")
        page.evaluate("dispatchEvent(new Event('blur'))")
        expect(page.locator("#actions .next")).to_contain_text("NOOP")
        page.keyboard.up("Space")
        page.keyboard.press("t")
        expect(mode).to_have_text("The agent plays.")
    expect(page.get_by_role("alert")).to_contain_text("no answer from dqn play")


def test_a_gymnasium_env_is_drawn_and_its_folders_name_stays_text(page):
    make_policy(*WALK)
    folder = Path("<img src=x>")
    folder.mkdir()
    Path("policy.safetensors").rename(folder / "policy.safetensors")
    with command(f"checkpoint={folder}", "trust=true", "paused=true") as url:
        page.goto(url)
        expect(page.locator("#source")).to_contain_text("<img src=x>")
        expect(page.locator("#screen")).to_have_js_property("naturalWidth", 90)
        page.locator("#actions button").first.click()
        expect(page.locator("#numbers")).to_have_text("3")
        page.keyboard.press("t")
        page.keyboard.press("p")
        expect(page.locator("#mode")).to_contain_text("waits for a key")
        page.get_by_label("Speed").select_option("0.1")
        page.keyboard.down("ArrowRight")
        first = page.locator("#results tbody tr").last.locator("td")
        expect(first).to_have_text(["1", "5", "6", "0", "you"])


def test_space_presses_no_control_that_was_clicked_and_a_takeover_gets_its_share(page):
    policy = make_policy(*WALK)
    layers = {
        name: one for name, one in policy.weights.items() if name.endswith(("weight", "bias"))
    }
    tiny = {name: 0 * one + 3e-6 * name.endswith("bias") for name, one in layers.items()}
    replace(policy, weights=policy.weights | tiny).save(Path("policy.safetensors"))
    with command("checkpoint=policy.safetensors", "trust=true", "paused=true", "epsilon=1") as url:
        page.goto(url)
        expect(page.locator("#actions .value").first).to_have_text("3.000e-6")
        for control in ("#step", "#actions button >> nth=0", "text=Follow training"):
            page.locator(control).click()
            page.keyboard.press("Space")
        page.keyboard.press("t")  # requests are obeyed in order, so a step would show by then
        expect(page.locator("#mode")).to_contain_text("Each key")
        expect(page.locator("#steps")).to_have_text("2")
        expect(page.locator("#follow")).not_to_be_checked()
        page.keyboard.press("t")
        expect(page.locator("#mode")).to_have_text("Paused.")
        page.locator("#pause").focus()  # as with Tab
        page.keyboard.press("Space")
        first = page.locator("#results tbody tr").last
        expect(first).to_contain_text(re.compile(r"the agent for \d+, you for 1$"))


def test_it_follows_a_run_to_its_end(page):
    endless = [*CARTPOLE, "runner.total_steps=1e8", "runner.iteration_steps=1e8", "run_dir=run"]
    with background(*endless) as trainer:
        wait_for(lambda: summary("run"), trainer)
        with command("checkpoint=run") as url:
            page.goto(url)
            policy = page.locator("#policy")
            expect(policy).to_have_text(re.compile(r"step [1-9][\d,]+\. The run is training"))
            assert summary("run")["saved_step"] == 0
            trainer.terminate()
            trainer.wait(60)
            last = summary("run")["saved_step"]
            expect(policy).to_have_text(f"Weights of step {last:,}. The run was interrupted.")


def test_another_page_in_the_browser_can_neither_drive_nor_read_it(page):
    make_policy(*WALK)
    Path("index.html").write_text("<!doctype html><title>Another site</title>")
    other_site = ThreadingHTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler)
    arguments = ("checkpoint=policy.safetensors", "trust=true", "paused=true")
    with command(*arguments) as url, in_a_thread(other_site) as port:
        page.goto(url)
        expect(page.locator("#steps")).to_have_text("0")
        other, statuses = page.context.new_page(), []
        other.goto(f"http://127.0.0.1:{port}")
        other.on("response", lambda response: statuses.append(response.status))
        read = other.evaluate(
            """async (base) => {
                const post = { method: "POST", mode: "no-cors", credentials: "include" };
                await fetch(`${base}/request`, { ...post, body: '{"step": true}' });
                return fetch(`${base}/view-after/0`).then(() => "read", () => "refused");
            }""",
            f"http://{urlsplit(url).netloc}",
        )
        assert (read, set(statuses)) == ("refused", {403})
        page.bring_to_front()
        page.keyboard.press("t")  # requests are obeyed in order, so a step would show by then
        expect(page.locator("#mode")).to_contain_text("Each key")
        expect(page.locator("#steps")).to_have_text("0")


def test_the_menu_picks_another_shipped_policy(page):
    with command() as url:
        page.goto(url)
        expect(page.locator("#actions button")).to_have_count(4)
        page.get_by_label("Game").select_option("pong")
        expect(page.locator("#source")).to_have_text("pretrained:pong")
        expect(page.locator("#actions button")).to_have_count(6)
        expect(page.locator("#frames img")).to_have_count(4)
