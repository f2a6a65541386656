"""From a screen to a frame: crop, then resize."""

import cv2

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
        cv2.setNumThreads(0)  # frames are too small to gain from threads, which take others' cores
        crop = settings.crop
        self._rows = _span(crop.top, crop.bottom, height, "top", "bottom")
        self._columns = _span(crop.left, crop.right, width, "left", "right")
        self._settings = settings

    def __call__(self, screen: Array) -> Array:
        """(height, width) or (height, width, 3) in, a new (channels, size, size) array out."""
        frame = cv2.resize(
            screen[self._rows, self._columns],
            (self._settings.size, self._settings.size),
            interpolation=INTERPOLATIONS[self._settings.interpolation],
        )
        return frame[None] if frame.ndim == 2 else frame.transpose(2, 0, 1).copy()

    def spec(self, channels: int, action_names: tuple[str, ...]) -> EnvSpec:
        settings = self._settings
        return EnvSpec(
            frame_shape=(channels, settings.size, settings.size),
            dtype="uint8",
            stack=settings.frame_stack,
            action_names=action_names,
            zero_padding=settings.stack_padding == "zeros",
        )


def _span(start: int, stop: int | None, size: int, start_key: str, stop_key: str) -> slice:
    stop = size if stop is None else stop
    if not start < stop <= size:
        raise ConfigError(
            f"preprocessing.crop.{start_key}={start} and preprocessing.crop.{stop_key}={stop} do "
            f"not lie inside this game's screen. Keep 0 <= {start_key} < {stop_key} <= {size}."
        )
    return slice(start, stop)
