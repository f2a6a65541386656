"""Checks what a Gymnasium env returns. Each message says what it gave, and what was due."""

import re
import reprlib
import traceback
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from dqn.envs.layout import Path, bounds
from dqn.errors import EnvError
from dqn.types import Array

RETURNS = {
    "reset": "(observation, info)",
    "step": "(observation, reward, terminated, truncated, info)",
}
OLD_API = "That is the old Gym API: https://gymnasium.farama.org/introduction/migration_guide/"


def describe(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"a {value.dtype} array of the shape {value.shape}"
    return f"{len(value)} values" if isinstance(value, tuple) else reprlib.repr(value)


def check_returns(name: str, method: str, returned: Any) -> None:
    count = 2 if method == "reset" else 5
    if type(returned) is tuple and len(returned) == count and type(returned[-1]) is dict:
        return
    fits = isinstance(returned, tuple | list) and len(returned) == count
    if not (fits and (returned[-1] is None or isinstance(returned[-1], Mapping))):
        given = f"{describe(returned[-1])} as its info" if fits else describe(returned)
        is_old = method == "reset" or (isinstance(returned, tuple) and len(returned) == 4)
        raise EnvError(
            f"{name} gave {given} from {method}, which must return {RETURNS[method]}, with a "
            f"dictionary as the info. {OLD_API * (is_old and returned is not None)}".strip()
        )


def refuse_old_api(name: str, method: str, error: Exception) -> None:
    """A wrapper trips over the old API before we see what the env returned."""
    if re.search(r"reset\(\) got an unexpected keyword argument '(seed|options)'", str(error)):
        raise EnvError(
            f"{name} has a reset that does not take seed and options. Declare it as "
            f"reset(self, *, seed=None, options=None). {OLD_API}"
        ) from error
    place = traceback.extract_tb(error.__traceback__)[-1]
    if "unpack" in str(error) and f"env.{method}(" in (place.line or ""):
        raise EnvError(
            f"{name} must return {RETURNS[method]} from {method}, and a wrapper found {error}. "
            + OLD_API
        ) from error


def is_several(value: Any) -> bool:
    return isinstance(value, list | tuple | Mapping) or getattr(value, "shape", ()) not in (
        (),
        (1,),
    )


def one_number(name: str, what: str, value: Any) -> float:
    if isinstance(value, float | int | np.integer | np.floating | np.bool_):
        return float(value)
    if getattr(value, "shape", None) in ((), (1,)) or hasattr(value, "is_integer"):
        return one_number(name, what, value.item() if hasattr(value, "item") else float(value))
    several = what == "the reward" and is_several(value)
    raise EnvError(
        f"{name} gave {describe(value)} as {what} of a step, where one number is due."
        + " A wrapper in env.wrappers can make one of it." * several
    )


def one_flag(name: str, what: str, value: Any) -> bool:
    if value is None or type(value) is bool:
        return bool(value)
    return bool(one_number(name, f"the flag {what}", value))


class ArrayCheck:
    """Takes one part out of an observation, once it is known to fit its space."""

    def __init__(self, name: str, path: Path, space: spaces.Space[Any], in_bounds: bool) -> None:
        """Unless the values must be `in_bounds`, they need only fit the dtype."""
        self._name, self._path, self._space = name, path, space
        self._what = f"the part {'.'.join(map(str, path))}" if path else "an observation"
        self._shape, self._dtype = tuple(space.shape or ()), np.dtype(space.dtype)
        self._bounds = bounds(space) if in_bounds else None

    def __call__(self, observation: Any) -> Array:
        try:
            for key in self._path:
                observation = observation[key]
        except (KeyError, IndexError, TypeError):
            raise EnvError(
                f"{self._name} gave an observation without {self._what}, which its "
                f"observation_space declares. It gave {describe(observation)}."
            ) from None
        try:
            values = np.asarray(observation)
        except ValueError:  # rows of different lengths
            values = np.array(None)
        if values.dtype.kind not in "biuf":
            raise self._error(f"that is {describe(observation)}", "numbers")
        if values.shape != self._shape:
            if values.squeeze().shape != tuple(side for side in self._shape if side != 1):
                raise self._error(f"of the shape {values.shape}", f"the shape {self._shape}")
            values = values.reshape(self._shape)
        limits = self._bounds
        if values.dtype != self._dtype and self._dtype.kind != "f":
            if values.dtype.kind == "f":
                raise self._error(f"of {values.dtype}", str(self._dtype))
            limits = limits or _range_of(self._dtype)
        if limits and (outside := (values < limits[0]) | (values > limits[1])).any():
            low, high = (np.broadcast_to(end, self._shape)[outside][0] for end in limits)
            raise self._error(f"with the value {values[outside][0]}", f"{low} to {high}")
        return values

    def _error(self, given: str, due: str) -> EnvError:
        return EnvError(
            f"{self._name} gave {self._what} {given}, but its space {self._space} calls for "
            f"{due}. Mend the env, or its observation_space."
        )


def _range_of(dtype: np.dtype[Any]) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def as_rgb(name: str, rendered: Any) -> Array:
    """Takes grey, RGB or RGBA, as bytes or as floats from 0 to 1."""
    picture = np.asarray(rendered)
    is_picture = picture.ndim >= 2 and picture.shape[2:] in ((), (1,), (3,), (4,))
    if not (is_picture and picture.size and picture.dtype.kind in "biuf"):
        raise EnvError(
            f"{name} gave {describe(rendered)} from render, where a picture of the shape (height, "
            "width, 3) is due. Have it return one when its render_mode is rgb_array."
        )
    if picture.dtype.kind in "bf" and picture.max() <= 1:
        picture = (picture * 255.0).round()
    colours = np.atleast_3d(picture)[:, :, :3].clip(0, 255)
    return np.broadcast_to(colours, (*picture.shape[:2], 3)).astype(np.uint8, order="C")
