"""Draws the agent's input and Q-values for one step, to be shown beside the screen."""

import cv2
import numpy as np

from dqn.envs.pictures import draw_planes, frames_of
from dqn.types import Array, EnvSpec

WIDTH, MARGIN, TILE, FRAMES_SHOWN = 372, 12, 84, 4
BARS_TOP, BARS_LEFT, BARS_RIGHT = 168, 136, 304
LEAST_ROW, MOST_ROW = 14, 30
LEAST_SPAN = 0.1  # so that Q-values which hardly differ do not look far apart
BACKGROUND, TEXT, BAR, TAKEN = (24, 24, 28), (225, 225, 225), (110, 120, 135), (240, 170, 40)


def draw_panel(
    spec: EnvSpec, observation: Array, q_values: Array, action: int, caption: str, height: int
) -> Array:
    """Returns an RGB picture that is at least `height` pixels high."""
    height = max(height, BARS_TOP + LEAST_ROW * spec.num_actions)
    panel = np.empty((height, WIDTH, 3), np.uint8)
    cv2.rectangle(panel, (0, 0), (WIDTH, height), BACKGROUND, cv2.FILLED)

    def write(text: str, x: int, y: int, colour: tuple[int, ...] = TEXT) -> None:
        cv2.putText(panel, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.42, colour, 1, cv2.LINE_AA)

    write(caption, MARGIN, 20)
    part, frames = max(frames_of(spec, observation), key=lambda pair: pair[1].ndim)
    name = f"Input {part.name}".strip()
    write(
        f"{name}, oldest frame first" if frames.ndim == 4 and spec.stack > 1 else name, MARGIN, 46
    )
    if frames.ndim == 4:
        for at, frame in enumerate(frames[-FRAMES_SHOWN:]):
            tile = cv2.resize(
                draw_planes(part, frame), (TILE, TILE), interpolation=cv2.INTER_NEAREST
            )
            left = MARGIN + at * (TILE + 4)
            panel[54 : 54 + TILE, left : left + TILE] = tile
    else:
        for at, value in enumerate(frames[-1, : 4 * FRAMES_SHOWN].tolist()):
            write(f"{value:.3g}", MARGIN + at % 4 * (TILE + 4), 70 + at // 4 * 20)

    write("Q-values, and the action taken", MARGIN, BARS_TOP - 8)
    row = min(MOST_ROW, (height - BARS_TOP) // spec.num_actions)
    legal = spec.legal_actions(observation[None])[0]
    span = max(float(np.ptp(q_values[legal])), LEAST_SPAN)
    shares = np.nan_to_num(1 - 0.95 * (q_values.max() - q_values) / span)
    for at, name in enumerate(spec.action_names):
        middle, taken = BARS_TOP + row * at + row // 2, at == action
        write(name, MARGIN, middle + 4, TAKEN if taken else TEXT if legal[at] else BAR)
        if not legal[at]:
            write("illegal", BARS_LEFT, middle + 4, BAR)
            continue
        corner = (BARS_LEFT + round(shares[at] * (BARS_RIGHT - BARS_LEFT)), middle + row // 3)
        cv2.rectangle(
            panel, (BARS_LEFT, middle - row // 3), corner, TAKEN if taken else BAR, cv2.FILLED
        )
        write(f"{q_values[at]:.3f}", BARS_RIGHT + 8, middle + 4, TAKEN if taken else TEXT)
    return panel
