"""Parts that never return. Each leaves the file `hanging` once it has begun to wait."""

import threading
from pathlib import Path

from dqn.api import Callback
from dqn.metrics import Collector


def hang():
    Path("hanging").touch()
    threading.Event().wait()


class AfterAnEpisode(Callback):
    def on_episode_end(self, run, episode):
        if run.steps > 200:
            hang()


class AtTheEnd(Callback):
    def on_end(self, run, status):
        hang()


class Uploading(Collector):
    def get_name(self):
        return "uploading"

    def write(self, statistics):
        if statistics[0].step > 250:
            hang()
