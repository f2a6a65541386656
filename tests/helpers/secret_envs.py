"""An env and parts that work only with the right token."""

import gymnasium
from shaped_envs import Shaped

from dqn.api import Callback

TOKEN = "s3cret-of-the-lab"


def check(token):
    if token != TOKEN:
        raise PermissionError(f"{token} is refused")


class Guarded(Shaped):
    def __init__(self, token, fails_at=None, render_mode=None):
        super().__init__(render_mode=render_mode)
        check(token)
        self.token, self.fails_at = token, fails_at

    def step(self, action):
        if self.fails_at is not None:
            self.fails_at -= 1
            if self.fails_at < 0:
                raise ConnectionError(f"no answer from https://{self.token}@simulator")
        return super().step(action)


class Wrapper(gymnasium.Wrapper):
    def __init__(self, env, token):
        super().__init__(env)
        check(token)


class Notify(Callback):
    def __init__(self, login):
        check(login["password"])

    def on_end(self, run, status):
        pass
