"""Turns a Gymnasium env's observations into frames, and checks each against its space."""

from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from gymnasium import spaces

from dqn.envs.contract import ArrayCheck, describe
from dqn.envs.layout import leaves, recognize
from dqn.envs.screen import ScreenShrinker
from dqn.errors import ConfigError, EnvError
from dqn.settings import EnvSettings, Preprocessing
from dqn.settings.env import LEGACY
from dqn.types import Array, EnvSpec, Part, byte_spans

MASK = "action_mask"


class _PartReader:
    def __init__(
        self, name: str, part: Part, space: spaces.Space[Any], settings: Preprocessing
    ) -> None:
        self._check = ArrayCheck(name, part.path, space, in_bounds=part.count > 0)
        self._raw = self.part = part
        self._shrink: ScreenShrinker | None = None
        self.screen: Array | None = None
        self._greys = part.shape[0] == 3 and settings.grayscale
        if part.kind == "screen":
            channels, height, width = part.shape
            self._shrink = ScreenShrinker(height, width, settings)
            shape = (1 if self._greys else channels, settings.size, settings.size)
            self.part = replace(part, shape=shape)

    def __call__(self, observation: Any) -> Array:
        if self._shrink is None:
            return self.part.arrange(self._check(observation))
        screen = self.picture(observation)
        self.screen = cv2.cvtColor(screen, cv2.COLOR_RGB2GRAY) if self._greys else screen
        return self._shrink(self.screen)

    def picture(self, observation: Any) -> Array:
        """An image as (height, width) or (height, width, 3). Of a stack, it is the last plane."""
        values = self._check(observation)
        if not (self._raw.channels_last and self._raw.shape[0] == 3 and values.ndim == 3):
            planes = self._raw.arrange(values)
            values = planes.transpose(1, 2, 0) if len(planes) == 3 else planes[-1]
        return np.ascontiguousarray(values, self._raw.dtype)


class _FlatReader:
    """Release 0.1.0 flattened all but screens into one vector."""

    screen = None

    def __init__(self, name: str, space: spaces.Space[Any]) -> None:
        self._name, self._space = name, space
        try:
            self.part = Part((), "vector", (spaces.flatdim(space),), "float32")
        except (ValueError, NotImplementedError) as error:
            raise ConfigError(f"env.observation={LEGACY} cannot flatten {space}.") from error

    def __call__(self, observation: Any) -> Array:
        try:
            with np.errstate(over="ignore"):
                return self.part.arrange(np.asarray(spaces.flatten(self._space, observation)))
        except (ValueError, TypeError, LookupError) as error:
            raise EnvError(
                f"{self._name} gave {describe(observation)}, which does not fit {self._space}."
            ) from error


class ObservationReader:
    def __init__(
        self,
        env: EnvSettings,
        settings: Preprocessing,
        space: spaces.Space[Any],
        action_names: tuple[str, ...],
        prestacked: bool = False,
    ) -> None:
        found, self.prestacked = dict(leaves(space)), prestacked
        offered = (MASK,) in found and env.observation != LEGACY
        self.holds_mask = offered and env.action_mask is not False
        """Whether the mask is a part of the env's own observation."""
        if self.holds_mask:
            del found[(MASK,)]
        self.notes: list[str] = []
        self._readers: list[_PartReader | _FlatReader]
        if env.observation == LEGACY:
            self._readers = [_legacy_reader(env.id, space, settings)]
        else:
            raw, self.notes = recognize(found, env, prestacked)
            self._readers = [_PartReader(env.id, part, found[part.path], settings) for part in raw]

        parts = [reader.part for reader in self._readers]
        stack = settings.frame_stack if any(part.is_single_picture for part in parts) else 1
        stack = env.stack or stack
        if self.holds_mask or env.action_mask:
            parts.append(Part((MASK,), "mask", (len(action_names),), "bool"))
        self._spans, self._size = byte_spans(parts)
        first, alone = parts[0], len(parts) == 1
        is_plain = first.kind == "screen" or (first.kind, first.dtype) == ("vector", "float32")
        self.spec = EnvSpec(
            first.shape if alone else (self._size,),
            first.dtype if alone else "uint8",
            stack,
            action_names,
            settings.stack_padding == "zeros" and (stack > 1 or first.kind == "screen"),
            () if alone and is_plain and not first.path else tuple(parts),
        )

    @property
    def screen(self) -> Array | None:
        """The latest screen before its crop and resize, if that is all that the agent sees."""
        return None if self.spec.is_packed else self._readers[0].screen

    def picture(self, observation: Any) -> Array | None:
        """The observation's first image, if it has one."""
        for reader in self._readers:
            if isinstance(reader, _PartReader) and reader.part.is_picture:
                picture = reader.picture(observation)
                return picture if reader.part.divisor == 255 else picture / reader.part.divisor
        return None

    def frame(self, observation: Any, legal: Array | None) -> Array:
        arrays = [read(observation) for read in self._readers]
        if legal is None and len(arrays) == 1:
            return arrays[0]
        return pack(arrays if legal is None else [*arrays, legal], self._spans, self._size)


def pack(arrays: list[Array], spans: list[slice], size: int) -> Array:
    frame = np.zeros(size, np.uint8)
    for array, span in zip(arrays, spans, strict=True):
        frame[span] = array.reshape(-1).view(np.uint8)
    return frame


def _legacy_reader(
    name: str, space: spaces.Space[Any], settings: Preprocessing
) -> _PartReader | _FlatReader:
    shape = tuple(space.shape or ())
    if space.dtype == np.uint8 and len(shape) >= 2 and shape[2:] in ((), (1,), (3,)):
        planes = (*(shape[2:] or (1,)), *shape[:2])
        part = Part((), "screen", planes, "uint8", 255.0, channels_last=len(shape) == 3)
        return _PartReader(name, part, space, settings)
    return _FlatReader(name, space)
