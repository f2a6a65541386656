"""Compresses frames for the replay. Env workers can do it, and so spare the trainer's core."""

from collections.abc import Iterable

import lz4.block
import numpy as np

from dqn.types import Array, PackedFrames


def pack_frame(frame: Array) -> bytes:
    """Compresses with LZ4. A frame that does not shrink stays raw, which its size shows."""
    raw = frame.tobytes()
    packed: bytes = lz4.block.compress(raw, store_size=False)
    return packed if len(packed) < len(raw) else raw


def pack_frames(frames: Iterable[Array]) -> PackedFrames:
    packed = [pack_frame(frame) for frame in frames]
    return PackedFrames(b"".join(packed), np.array([len(data) for data in packed], np.int64))
