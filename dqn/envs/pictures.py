"""Draws one part of a frame for a person to look at."""

import numpy as np

from dqn.types import Array, EnvSpec, Part

# Black, and then Paul Tol's "bright" and "vibrant" colours, which colour-blind readers tell apart.
PALETTE = np.frombuffer(
    bytes.fromhex("000000 4477aa ee6677 228833 ccbb44 66ccee aa3377 bbbbbb ee7733 009988 cc3311"),
    np.uint8,
).reshape(-1, 3)


def frames_of(spec: EnvSpec, observation: Array) -> list[tuple[Part, Array]]:
    """Returns each part that the encoder reads, with its frames as (stack, *part.shape)."""
    pairs = zip(spec.seen_parts, spec.unpack(observation[None]), strict=False)
    return [(part, values.reshape(spec.stack, *part.shape)) for part, values in pairs]


def draw_planes(part: Part, planes: Array) -> Array:
    """Turns (channels, height, width) into RGB bytes.

    An image of neither 1 nor 3 channels shows its last. A grid gives each plane a colour, and
    symbols give each combination one.
    """
    if part.kind == "symbols":
        codes = np.tensordot(np.arange(len(planes)) + 1, planes.astype(np.int64) - part.low, 1)
        return _colours(codes)
    strength = np.nan_to_num(np.abs(planes / part.divisor)).clip(0, 1)
    if part.is_picture:
        shown = strength if len(planes) == 3 else strength[[-1] * 3]
        return np.ascontiguousarray((255 * shown.transpose(1, 2, 0)).round(), np.uint8)
    topmost = strength.argmax(0) + 1
    return np.asarray(_colours(topmost) * strength.max(0)[:, :, None], np.uint8)


def _colours(codes: Array) -> Array:
    return PALETTE[np.where(codes == 0, 0, (codes - 1) % (len(PALETTE) - 1) + 1)]
