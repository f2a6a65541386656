"""Adapts a Gymnasium env with discrete actions. An observation becomes a frame or a vector."""

from typing import Any

import cv2
import gymnasium
import numpy as np
from gymnasium import spaces

from dqn.envs.game import GameStep
from dqn.envs.screen import ScreenShrinker
from dqn.errors import ConfigError, EnvError, explain
from dqn.schedules import derive_seed
from dqn.settings import EnvSettings, Preprocessing
from dqn.types import Array, EnvSpec, State


class GymGame:
    footage: list[Array] | None = None
    screen: Array | None = None

    def __init__(self, env: EnvSettings, settings: Preprocessing, seed: int) -> None:
        try:
            self._env = gymnasium.make(env.id, disable_env_checker=True, **env.kwargs)
        except (Exception, SystemExit) as error:
            given = f" with env.kwargs={env.kwargs}" if env.kwargs else ""
            raise ConfigError(
                f"env.id={env.id}: Gymnasium cannot make it{given}. {explain(error)}"
            ) from error
        self.name = env.id
        self._settings = settings
        self.frames_per_second = float(self._env.metadata.get("render_fps") or 30)
        self._seed = seed
        self._episodes = self._steps = 0

        actions, self._space = self._env.action_space, self._env.observation_space
        if not isinstance(actions, spaces.Discrete):
            raise ConfigError(
                f"env.id={env.id} has the actions {actions}. Choose an env with Discrete actions."
            )
        self._first_action = int(actions.start)
        names = tuple(str(self._first_action + index) for index in range(actions.n))
        self._shrink: ScreenShrinker | None = None
        shape = self._space.shape or ()
        if self._space.dtype == np.uint8 and len(shape) >= 2 and shape[2:] in ((), (1,), (3,)):
            self._shrink = ScreenShrinker(shape[0], shape[1], settings)
            in_colour = shape[2:] == (3,) and not settings.grayscale
            self.spec = self._shrink.spec(3 if in_colour else 1, names)
        else:
            self.spec = EnvSpec((_flat_size(self._space, env.id),), "float32", 1, names)

    def reset(self) -> GameStep:
        # Each episode has a seed of its own, so a resume can play it again from its start.
        observation, _ = self._env.reset(seed=derive_seed(self._seed, self._episodes) % 2**31)
        self._episodes += 1
        self._steps, self._observation = 0, observation
        return GameStep(self._frame(observation), 0.0)

    def step(self, action: int) -> GameStep:
        observation, reward, terminated, truncated, _ = self._env.step(self._first_action + action)
        self._steps += 1
        self._observation = observation
        if self.footage is not None:
            self.footage.append(self.picture())
        truncated = truncated or self._steps >= self._settings.max_episode_frames
        return GameStep(self._frame(observation), float(reward), bool(terminated), bool(truncated))

    def _frame(self, observation: Any) -> Array:
        if self._shrink is None:
            with np.errstate(over="ignore"):  # an overflow gives inf, which the guards catch
                return np.array(spaces.flatten(self._space, observation), np.float32)
        if self._settings.grayscale and observation.shape[2:] == (3,):
            observation = cv2.cvtColor(observation, cv2.COLOR_RGB2GRAY)
        self.screen = observation
        return self._shrink(observation)

    def picture(self) -> Array:
        shown = self._observation if self._shrink else self._env.render()
        picture = np.atleast_3d(np.asarray(shown))
        return np.broadcast_to(picture, (*picture.shape[:2], 3)).copy()

    def bookmark(self) -> State:
        return {"episodes": self._episodes}

    def restore(self, bookmark: State) -> None:
        self._episodes = bookmark["episodes"]

    def close(self) -> None:
        try:
            self._env.close()
        except SystemExit as error:
            raise EnvError(f"{self.name} failed in close: {explain(error)}.") from error


def _flat_size(space: spaces.Space[Any], env_id: str) -> int:
    try:
        return spaces.flatdim(space)
    except (ValueError, NotImplementedError) as error:
        raise ConfigError(
            f"env.id={env_id} has the observations {space}, which are neither an image nor a "
            "vector of fixed size. Register it with a wrapper that makes them one."
        ) from error
