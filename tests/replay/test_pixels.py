"""Frames come back as they were stored, whatever is forgotten, saved or loaded in between."""

import numpy as np
import pytest

from dqn.replay import pixels
from dqn.replay.pixels import build_pixels, stored_bytes

SIZE, HELD = 1_200, 150


def decoded(store, ids):
    frames = np.empty((len(ids), SIZE), np.uint8)
    store.decode_into(ids, frames, np.arange(len(ids)))
    return frames


@pytest.mark.parametrize("seed", range(6))
def test_frames_equal_a_plain_list(seed, monkeypatch):
    monkeypatch.setattr(pixels, "KEY_REACH", 8)
    monkeypatch.setattr(pixels, "BLOCK_BYTES", 1)
    rng, store, kept, pieces = np.random.default_rng(seed), build_pixels(SIZE, 10, True), [], []
    screens, latest, saved = np.zeros((5, SIZE), np.uint8), np.full(5, -1), 0
    for step in range(1, 400):
        envs = np.flatnonzero(rng.random(5) < [1, 1, 0.9, 0.5, 0.05])  # some keys grow old
        for env in envs:
            if rng.random() < 0.05:  # a new episode, which is sometimes noise
                latest[env], screens[env] = -1, rng.integers(rng.choice([2, 256]), size=SIZE)
            screens[env, rng.integers(SIZE, size=3)] = rng.integers(256, size=3)
        store.append(screens[envs], latest[envs].tolist())
        latest[envs] = len(kept) + np.arange(len(envs))
        kept += list(screens[envs])
        store.forget_before(first := max(0, len(kept) - HELD))
        if step % 11 == 0:
            pieces = [piece for piece in pieces if piece[1] > first]
            pieces.append((saved, len(kept), store.read_piece(saved, len(kept))))
            saved = len(kept)
        if step % 33 == 0:  # a resume, which may turn the compression on or off
            store = build_pixels(SIZE, 10, rng.random() < 0.7)
            for start, _, piece in pieces:
                store.load_piece(start, piece, max(0, first - start))
        ids = rng.permutation(np.arange(first, len(kept)))
        np.testing.assert_array_equal(decoded(store, ids), np.array(kept[first:])[ids - first])


def test_a_frame_costs_little_more_than_what_changed():
    background = np.random.default_rng(0).integers(4, size=7_056, dtype=np.uint8)
    frames = np.tile(background, (160, 1))
    frames[np.arange(160), np.arange(160) * 40] = 255
    assert stored_bytes(frames) < stored_bytes(frames[:1]) / 8
