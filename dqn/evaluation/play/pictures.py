"""Puts screens and the agent's input into the form that the page shows."""

import base64
from typing import Any

import cv2

from dqn.envs.pictures import draw_planes, frames_of
from dqn.types import Array, EnvSpec

MOST_FRAMES, MOST_NUMBERS = 16, 32


def png(picture: Array) -> str:
    """Encodes (height, width, 3) as a data URL."""
    _, data = cv2.imencode(".png", picture[..., ::-1], [cv2.IMWRITE_PNG_COMPRESSION, 2])
    return f"data:image/png;base64,{base64.b64encode(data.tobytes()).decode()}"


def describe_input(spec: EnvSpec, observation: Array) -> dict[str, Any]:
    """Returns the newest frames of each picture or grid, and a line for each row of numbers."""
    pictures, lines = [], []
    for part, frames in frames_of(spec, observation):
        if frames.ndim == 4:
            drawn = [png(draw_planes(part, frame)) for frame in frames[-MOST_FRAMES:]]
            pictures.append({"name": part.name, "frames": drawn})
            continue
        numbers = [f"{value:.4g}" for value in frames.ravel()[:MOST_NUMBERS].tolist()]
        if (more := frames.size - MOST_NUMBERS) > 0:
            numbers.append(f"and {more:,} more")
        lines.append("  ".join([f"{part.name}:", *numbers] if part.name else numbers))
    return {"pictures": pictures, "text": "\n".join(lines), "stacked": spec.stack > 1}
