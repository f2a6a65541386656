"""Holds the bytes of a replay's frames, raw or compressed. Both kinds read each other's pieces."""

import lz4.block
import numpy as np

from dqn.replay.log import Log
from dqn.types import Array, State

BLOCK_BYTES = 1 << 20
SMALL_FRAME_BYTES = 1_024  # up to this size, compression costs more time than the memory is worth
NO_KEY = -1
KEY_USES = 16  # a key frame serves so many steps of its episode ...
KEY_REACH = 1_024  # ... but only while it is among so many of the newest


class RawPixels:
    def __init__(self, frame_bytes: int, room: int) -> None:
        self._frame_bytes = frame_bytes
        self._rows = Log([("data", f"V{frame_bytes}")], room)

    @property
    def nbytes(self) -> int:
        return self._rows.nbytes

    @property
    def used_bytes(self) -> int:
        return len(self._rows) * self._frame_bytes

    def append(self, frames: Array, previous: list[int]) -> None:
        self._rows.append(data=frames.view(f"V{self._frame_bytes}").ravel())

    def decode_into(self, ids: Array, frames: Array, rows: Array) -> None:
        """Writes frame `ids[k]` to `frames[rows[k]]`."""
        ring = self._rows.ring.view(np.uint8).reshape(-1, self._frame_bytes)
        frames[rows] = ring.take(ids % len(ring), 0)

    def forget_before(self, first: int) -> None:
        self._rows.forget_before(first)

    def read_piece(self, start: int, stop: int) -> State:
        data, count = self._rows[np.arange(start, stop)].view(np.uint8), stop - start
        sizes = np.full(count, self._frame_bytes, np.int32)
        return {"sizes": sizes, "data": data, "key_of": np.full(count, NO_KEY), "keys": None}

    def load_piece(self, start: int, piece: State, skip: int) -> None:
        count, size = len(piece["sizes"]), self._frame_bytes
        stored, frames = CompressedPixels(size, count), np.empty((count, size), np.uint8)
        stored.load_piece(0, piece, 0)
        stored.decode_into(np.arange(count), frames, np.arange(count))
        self._rows.load_piece(start, {"data": frames.view(f"V{size}").ravel()}, skip)


class _Blobs:
    """Strings of bytes lie end to end in large blocks, which are freed once all of them are old."""

    def __init__(self, block_bytes: int, room: int) -> None:
        self._block_bytes = block_bytes
        self._blocks: dict[int, memoryview] = {}
        self._write_offset = 0
        self.places = Log([("offset", "i8"), ("size", "i4")], room)

    @property
    def nbytes(self) -> int:
        return len(self._blocks) * self._block_bytes + self.places.nbytes

    @property
    def used_bytes(self) -> int:
        """`nbytes` without the unused ends of the oldest and the newest block."""
        oldest = int(self.places[self.places.first]["offset"])
        return self._write_offset - oldest + self.places.nbytes

    def __getitem__(self, ids: Array) -> list[memoryview]:
        places = self.places[ids]
        blocks, starts = np.divmod(places["offset"], self._block_bytes)
        spans = zip(blocks.tolist(), starts.tolist(), places["size"].tolist(), strict=True)
        return [self._blocks[block][start : start + size] for block, start, size in spans]

    def append(self, blobs: list[bytes]) -> None:
        sizes = np.array([len(blob) for blob in blobs], np.int64)
        self.places.append(offset=self._put(memoryview(b"".join(blobs)), sizes), size=sizes)

    def forget_before(self, first: int) -> None:
        if first > self.places.first:
            self.places.forget_before(first)
            needed = int(self.places[first]["offset"]) // self._block_bytes
            while (oldest := next(iter(self._blocks))) < needed:
                del self._blocks[oldest]

    def read_piece(self, start: int, stop: int) -> State:
        ids = np.arange(start, stop)
        data = np.frombuffer(b"".join(self[ids]), np.uint8)
        return {"sizes": self.places[ids]["size"], "data": data}

    def load_piece(self, start: int, piece: State, skip: int) -> None:
        sizes, data = piece["sizes"][skip:], piece["data"].data[piece["sizes"][:skip].sum() :]
        self.places.load_piece(start + skip, {"offset": self._put(data, sizes), "size": sizes}, 0)

    def _put(self, data: memoryview, sizes: Array) -> Array:
        """Copies as many whole blobs as fit into each block, and returns each one's offset."""
        ends = sizes.cumsum(dtype=np.int64)
        offsets: Array = ends - sizes
        done = 0
        while done < len(sizes):
            block, start = divmod(self._write_offset, self._block_bytes)
            first = int(offsets[done])
            fitting = int(ends.searchsorted(first + self._block_bytes - start, "right"))
            if fitting == done:
                self._write_offset = (block + 1) * self._block_bytes
                continue
            if start == 0:
                self._blocks[block] = memoryview(bytearray(self._block_bytes))
            length = int(ends[fitting - 1]) - first
            self._blocks[block][start : start + length] = data[first : first + length]
            offsets[done:fitting] += self._write_offset - first
            self._write_offset, done = self._write_offset + length, fitting
        return offsets


class CompressedPixels:
    """LZ4 takes a recent frame of the same episode, the key, as each frame's dictionary.

    So a frame costs only what has changed since. One that does not shrink stays raw, which its size
    shows, and never becomes a key.
    """

    def __init__(self, frame_bytes: int, room: int) -> None:
        self._frame_bytes = frame_bytes
        self._frames = _Blobs(max(BLOCK_BYTES, 16 * frame_bytes), room)
        self._keys = _Blobs(16 * frame_bytes, room // KEY_USES + KEY_REACH)
        self._key_of = Log([("key", "i8")], room)
        # For the newest frame of each episode: its key's id and bytes, and how often that was used.
        self._open: dict[int, tuple[int, bytes, int]] = {}

    @property
    def nbytes(self) -> int:
        return self._frames.nbytes + self._keys.nbytes + self._key_of.nbytes

    @property
    def used_bytes(self) -> int:
        return self._frames.used_bytes + self._keys.used_bytes + self._key_of.nbytes

    def append(self, frames: Array, previous: list[int]) -> None:
        blobs, key_of, new_keys, keys_end = [], [], [], self._keys.places.end
        for number, (frame, before) in enumerate(zip(frames, previous, strict=True)):
            raw = frame.tobytes()
            key, dictionary, uses = self._open.pop(before, (NO_KEY, b"", KEY_USES))
            if uses == KEY_USES or NO_KEY < key <= keys_end - KEY_REACH:
                key, dictionary, uses = NO_KEY, b"", 0
                if (packed := _compress(raw)) is not raw:
                    key, dictionary, keys_end = keys_end, raw, keys_end + 1
                    new_keys.append(packed)
            self._open[self._key_of.end + number] = (key, dictionary, uses + 1)
            blobs.append(_compress(raw, dictionary))
            key_of.append(key)
        while len(self._open) > KEY_REACH:  # those of episodes that have ended
            del self._open[next(iter(self._open))]
        self._frames.append(blobs)
        self._key_of.append(key=key_of)
        if new_keys:
            self._keys.append(new_keys)

    def decode_into(self, ids: Array, frames: Array, rows: Array) -> None:
        """Writes frame `ids[k]` to `frames[rows[k]]`, each while it is still in the cache."""
        size, decompress, memory = self._frame_bytes, lz4.block.decompress, frames.data.cast("B")
        key_of = self._key_of[ids]["key"].tolist()
        needed = list({*key_of} - {NO_KEY})
        stored = self._keys[np.array(needed, np.int64)]
        keys = {key: decompress(data, size) for key, data in zip(needed, stored, strict=True)}
        for data, key, at in zip(self._frames[ids], key_of, (rows * size).tolist(), strict=True):
            if len(data) < size:
                memory[at : at + size] = decompress(data, size, dict=keys.get(key, b""))
            else:
                memory[at : at + size] = data

    def forget_before(self, first: int) -> None:
        self._frames.forget_before(first)
        self._key_of.forget_before(first)
        self._keys.forget_before(int(self._key_of[self._key_of.first]["key"]) - KEY_REACH)

    def read_piece(self, start: int, stop: int) -> State:
        """A piece brings its frames' keys, which it numbers from 0."""
        key_of, keys = self._key_of[np.arange(start, stop)]["key"], None
        if len(used := key_of[key_of != NO_KEY]):
            keys = self._keys.read_piece(int(used.min()), int(used.max()) + 1)
            key_of = np.where(key_of == NO_KEY, NO_KEY, key_of - used.min())
        return self._frames.read_piece(start, stop) | {"key_of": key_of, "keys": keys}

    def load_piece(self, start: int, piece: State, skip: int) -> None:
        self._frames.load_piece(start, piece, skip)
        key_of, keys = piece["key_of"], piece["keys"]
        if keys:
            key_of = np.where(key_of == NO_KEY, NO_KEY, key_of + self._keys.places.end)
            self._keys.load_piece(self._keys.places.end, keys, 0)
        self._key_of.load_piece(start, {"key": key_of}, skip)


def _compress(raw: bytes, dictionary: bytes = b"") -> bytes:
    packed: bytes = lz4.block.compress(raw, store_size=False, dict=dictionary)
    return packed if len(packed) < len(raw) else raw


def build_pixels(frame_bytes: int, room: int, compress: bool) -> RawPixels | CompressedPixels:
    kind = CompressedPixels if compress and frame_bytes > SMALL_FRAME_BYTES else RawPixels
    return kind(frame_bytes, room)


def stored_bytes(frames: Array) -> float:
    """The mean size in a compressed replay of these frames, which follow each other."""
    pixels = build_pixels(frames[0].nbytes, len(frames), compress=True)
    pixels.append(frames.reshape(len(frames), -1).view(np.uint8), [*range(-1, len(frames) - 1)])
    return pixels.used_bytes / len(frames)
