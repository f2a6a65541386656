"""Puts the user's Gymnasium wrappers between an Atari game's protocol and its resizing."""

from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

from dqn.envs.atari import AtariGame, make_atari
from dqn.envs.game import GameStep
from dqn.envs.gym import GymGame
from dqn.envs.opening import Env
from dqn.settings import EnvSettings, Preprocessing
from dqn.types import Array, State


class AtariEnv(gymnasium.Env[Array, int]):
    """A step is one of the protocol. It shows the pooled screen at full size, or the RAM."""

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 60}  # type: ignore[misc]
    render_mode = "rgb_array"

    def __init__(self, game: AtariGame) -> None:
        self._game, self.ale = game, game.ale
        self.lost_a_life = False
        self._unpaid = 0.0
        self.action_space = spaces.Discrete(game.spec.num_actions)  # type: ignore[assignment]
        self.observation_space = spaces.Box(0, 255, self._observe().shape, np.uint8)

    def get_action_meanings(self) -> list[str]:
        return list(self._game.spec.action_names)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, State]:
        super().reset(seed=seed)
        self._unpaid, self.lost_a_life = self._game.reset().reward, False
        return self._observe(), {"lives": self.ale.lives()}

    def step(self, action: int) -> tuple[Array, float, bool, bool, State]:
        step = self._game.step(int(action))
        reward, self._unpaid = step.reward + self._unpaid, 0.0
        self.lost_a_life |= step.life_lost
        return self._observe(), reward, step.terminated, step.truncated, {"lives": self.ale.lives()}

    def render(self) -> Any:
        return self._game.picture()

    def _observe(self) -> Array:
        shown: Array = self.ale.getRAM() if self._game.screen is None else self._game.screen
        return shown.copy()

    def state_dict(self) -> State:
        return self._game.bookmark()

    def load_state_dict(self, state: State) -> None:
        self._game.restore(state)


class WrappedAtariGame(GymGame):
    def __init__(self, env: EnvSettings, settings: Preprocessing, seed: int) -> None:
        self._game = make_atari(env, settings, seed)
        self._atari = AtariEnv(self._game)
        super().__init__(env, settings, seed)

    def _open(self, env: EnvSettings) -> Env:
        return self._atari

    def _action_names(self) -> tuple[str, ...]:
        unchanged = self._env.action_space is self._atari.action_space
        return self._game.spec.action_names if unchanged else super()._action_names()

    def step(self, action: int) -> GameStep:
        self._game.footage, self._atari.lost_a_life = self.footage, False
        step = super().step(action)
        capped = step.capped or self._game.ale.game_truncated()
        return step._replace(life_lost=self._atari.lost_a_life, capped=capped)

    def _film(self) -> None:
        """The emulator has added each of its frames."""

    def picture(self) -> Array:
        return self._game.picture()
