"""Puts screens and the agent's input into the form that the page shows."""

import base64
from typing import Any

import cv2
import numpy as np

from dqn.types import Array, EnvSpec

MOST_FRAMES, MOST_NUMBERS = 16, 32


def png(picture: Array) -> str:
    """Encodes (height, width, 1 or 3) as a data URL."""
    _, data = cv2.imencode(".png", picture[..., ::-1], [cv2.IMWRITE_PNG_COMPRESSION, 2])
    return f"data:image/png;base64,{base64.b64encode(data.tobytes()).decode()}"


def describe_input(spec: EnvSpec, observation: Array) -> dict[str, Any]:
    """Returns the newest frames side by side, or the first numbers of a vector."""
    if spec.is_image:
        frames = observation.reshape(-1, *spec.frame_shape)[-MOST_FRAMES:]
        return {"frames": [png(np.moveaxis(frame, 0, -1)) for frame in frames], "text": ""}
    numbers = [f"{value:.3g}" for value in observation[:MOST_NUMBERS]]
    if (more := len(observation) - MOST_NUMBERS) > 0:
        numbers.append(f"and {more:,} more")
    return {"frames": [], "text": "  ".join(numbers)}
