"""Runs one Atari game under a protocol. It uses the bare emulator, so no wrapper skips frames."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from ale_py import Action, ALEInterface, ALEState, LoggerMode, roms

from dqn.envs.game import GameStep
from dqn.envs.screen import ScreenShrinker
from dqn.errors import ConfigError, EnvError
from dqn.settings import Crop, EnvSettings, Preprocessing
from dqn.types import Array, Part, State

MAX_START_ATTEMPTS = 100


class AtariGame:
    frames_per_second = 60.0
    footage: list[Array] | None = None

    def __init__(
        self,
        rom: str,
        settings: Preprocessing,
        seed: int,
        mode: int | None = None,
        difficulty: int | None = None,
    ) -> None:
        self._settings = settings
        self._rng = np.random.default_rng(seed)
        ALEInterface.setLoggerMode(LoggerMode.Error)
        self.ale = ALEInterface()
        self.ale.setInt("random_seed", int(self._rng.integers(2**31)))
        self.ale.setFloat("repeat_action_probability", settings.sticky_probability)
        self.ale.setInt("max_num_frames_per_episode", settings.max_episode_frames)
        self.ale.loadROM(str(roms.get_rom_path(rom)))
        if mode is not None:
            self.ale.setMode(_offered(rom, "mode", mode, self.ale.getAvailableModes()))
        if difficulty is not None:
            levels = self.ale.getAvailableDifficulties()
            self.ale.setDifficulty(_offered(rom, "difficulty", difficulty, levels))

        minimal = self.ale.getMinimalActionSet()
        self._actions = self.ale.getLegalActionSet() if settings.full_action_set else minimal
        self._fires = settings.fire_on_life_start and Action.FIRE in minimal
        height, width = self.ale.getScreenDims()
        shape = (height, width) if settings.grayscale else (height, width, 3)
        self._screen, self._earlier_screen = np.zeros((2, *shape), np.uint8)
        self.screen: Array | None = self._screen
        self._grab = self.ale.getScreenGrayscale if settings.grayscale else self.ale.getScreenRGB
        self._shrink = ScreenShrinker(height, width, settings)
        names = tuple(action.name for action in self._actions)
        self.spec = self._shrink.spec(1 if settings.grayscale else 3, names)

    def reset(self) -> GameStep:
        settings = self._settings
        for _ in range(MAX_START_ATTEMPTS):
            self.ale.reset_game()
            noops = int(self._rng.integers(settings.noop_min_frames, settings.noop_max_frames + 1))
            reward = self._hold(Action.NOOP, noops, pool=False)
            if self._fires:
                reward += self._hold(Action.FIRE, settings.frame_skip, settings.max_pool)
            if not self.ale.game_over():
                return GameStep(self._frame(), reward)
        raise EnvError(
            "Episodes keep ending before their first step. Lower preprocessing.noop_min_frames, "
            "or raise preprocessing.max_episode_frames."
        )

    def step(self, action: int) -> GameStep:
        skip, pool = self._settings.frame_skip, self._settings.max_pool
        lives = self.ale.lives()
        reward = self._hold(self._actions[action], skip, pool, self.footage)
        life_lost = self.ale.lives() < lives
        if life_lost and self._fires and not self.ale.game_over():
            reward += self._hold(Action.FIRE, skip, pool, self.footage)
        terminated = self.ale.game_over(with_truncation=False)
        truncated = self.ale.game_truncated()
        return GameStep(self._frame(), reward, terminated, truncated, life_lost, capped=truncated)

    def _frame(self) -> Array:
        return self._shrink(self._screen)

    def _hold(
        self, action: Action, frames: int, pool: bool, footage: list[Array] | None = None
    ) -> float:
        """Repeats `action` for `frames` frames or to the episode's end, then grabs the screen."""
        ale, reward, pooling = self.ale, 0.0, False
        for remaining in reversed(range(frames)):
            if ale.game_over():
                break
            if pool and remaining == 0 and frames > 1:
                self._grab(self._earlier_screen)
                pooling = True
            reward += ale.act(action)
            if footage is not None:
                footage.append(ale.getScreenRGB())
        self._grab(self._screen)
        if pooling:
            np.maximum(self._screen, self._earlier_screen, out=self._screen)
        return reward

    def picture(self) -> Array:
        screen: Array = self.ale.getScreenRGB()
        return screen

    def bookmark(self) -> State:
        # Only a clone taken before a reset restores exactly. One from mid-episode loses the sticky
        # action and the screen, and some games diverge from it even without sticky actions.
        emulator = self.ale.cloneState(include_rng=True).serialize()
        return {"emulator": np.frombuffer(emulator, np.uint8), "rng": self._rng.bit_generator.state}

    def restore(self, bookmark: State) -> None:
        self.ale.restoreState(ALEState(bookmark["emulator"].tobytes()))
        self._rng.bit_generator.state = bookmark["rng"]

    def close(self) -> None:
        """The emulator holds nothing but memory."""


class RamGame(AtariGame):
    """Shows the console's 128 bytes in place of its screen."""

    def __init__(
        self, rom: str, settings: Preprocessing, seed: int, mode: int | None, difficulty: int | None
    ) -> None:
        unused = {"max_pool": False, "crop": Crop()}
        super().__init__(rom, settings.model_copy(update=unused), seed, mode, difficulty)
        self.screen = None
        ram = Part((), "vector", (self.ale.getRAMSize(),), "uint8", 255.0)
        self.spec = replace(self.spec, frame_shape=ram.shape, parts=(ram,))

    def _frame(self) -> Array:
        ram: Array = self.ale.getRAM()
        return ram


def make_atari(env: EnvSettings, settings: Preprocessing, seed: int) -> AtariGame:
    assert env.rom
    kind = RamGame if env.observation == "ram" else AtariGame
    if stack := env.stack or (kind is RamGame and 1):
        settings = settings.model_copy(update={"frame_stack": stack})
    return kind(env.rom, settings, seed, env.mode, env.difficulty)


def _offered(rom: str, key: str, value: int, offered: Sequence[int]) -> int:
    if value not in offered:
        raise ConfigError(
            f"env.{key}={value}: {rom} has no {key} {value}. Choose one of: "
            f"{', '.join(map(str, offered))}."
        )
    return value
