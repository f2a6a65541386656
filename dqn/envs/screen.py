"""Turns a screen into a frame by cropping it and then resizing it."""

import math

import cv2
import numpy as np

from dqn.errors import ConfigError
from dqn.settings import Preprocessing
from dqn.types import Array, EnvSpec

INTERPOLATIONS = {
    "area": cv2.INTER_AREA,
    "bilinear": cv2.INTER_LINEAR,
    "nearest": cv2.INTER_NEAREST,
    "cubic": cv2.INTER_CUBIC,
}


class ScreenShrinker:
    def __init__(self, height: int, width: int, settings: Preprocessing) -> None:
        cv2.setNumThreads(0)  # frames are too small to gain from threads
        crop = settings.crop
        self._rows = _span(crop.top, crop.bottom, height, "top", "bottom")
        self._columns = _span(crop.left, crop.right, width, "left", "right")
        self._settings = settings
        self._bands = _count_bands(
            self._rows.stop - self._rows.start, self._columns.stop - self._columns.start, settings
        )
        self._latest: tuple[Array, Array] | None = None

    def __call__(self, screen: Array) -> Array:
        """Turns (height, width) or (height, width, 3) into a new (channels, size, size) array."""
        crop = screen[self._rows, self._columns]
        frame = self._update(crop) if self._bands > 1 else self._resize(crop, self._settings.size)
        return (frame[None] if frame.ndim == 2 else frame.transpose(2, 0, 1)).copy()

    def _resize(self, picture: Array, rows: int) -> Array:
        interpolation = INTERPOLATIONS[self._settings.interpolation]
        return cv2.resize(picture, (self._settings.size, rows), interpolation=interpolation)

    def _update(self, crop: Array) -> Array:
        """Resizes only the bands of rows that changed, as most of a screen stays the same."""
        bands, size = np.ascontiguousarray(crop).reshape(self._bands, -1), self._settings.size
        words = bands if bands.shape[1] % 8 else bands.view(np.uint64)  # fewer to compare
        if self._latest is None:
            self._latest = words.copy(), self._resize(crop, size)
        earlier, frame = self._latest
        (changed,) = (words != earlier).any(axis=1).nonzero()
        if count := len(changed):
            earlier[changed] = fresh = words.take(changed, axis=0)
            picture = fresh.view(bands.dtype).reshape(-1, *crop.shape[1:])
            resized = self._resize(picture, count * size // self._bands)
            frame.reshape(self._bands, -1)[changed] = resized.reshape(count, -1)
        return frame

    def spec(self, channels: int, action_names: tuple[str, ...]) -> EnvSpec:
        settings = self._settings
        return EnvSpec(
            frame_shape=(channels, settings.size, settings.size),
            dtype="uint8",
            stack=settings.frame_stack,
            action_names=action_names,
            zero_padding=settings.stack_padding == "zeros",
        )


def _count_bands(height: int, width: int, settings: Preprocessing) -> int:
    """Counts the equal bands of rows that can be resized apart without changing a pixel."""
    if settings.interpolation != "area" or min(height, width) < settings.size:
        return 1  # these interpolate across a band's edge
    bands = math.gcd(height, settings.size)
    # The weights are exact only if a frame row covers a whole or half number of screen rows.
    return bands if settings.size // bands <= 2 else 1


def _span(start: int, stop: int | None, size: int, start_key: str, stop_key: str) -> slice:
    stop = size if stop is None else stop
    if not start < stop <= size:
        raise ConfigError(
            f"preprocessing.crop.{start_key}={start} and preprocessing.crop.{stop_key}={stop} do "
            f"not lie inside this game's screen. Keep 0 <= {start_key} < {stop_key} <= {size}."
        )
    return slice(start, stop)
