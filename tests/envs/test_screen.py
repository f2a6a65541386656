import cv2
import numpy as np
import pytest

from dqn.envs import make_game
from dqn.envs.screen import INTERPOLATIONS, ScreenShrinker
from dqn.settings import EnvSettings, Preprocessing


def resized_whole(screen, settings):
    crop, size = settings.crop, (settings.size, settings.size)
    screen = screen[crop.top : crop.bottom, crop.left : crop.right]
    frame = cv2.resize(screen, size, interpolation=INTERPOLATIONS[settings.interpolation])
    return np.atleast_3d(frame).transpose(2, 0, 1)


@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
@pytest.mark.parametrize("channels", [(), (1,), (3,)])
def test_a_frame_does_not_depend_on_earlier_screens(interpolation, channels):
    rng = np.random.default_rng(0)
    for _ in range(40):
        size = int(rng.choice([12, 42, 64, 84]))
        height = int(size * rng.choice([0.5, 1, 1.25, 1.5, 2, 7 / 3, 2.5, 3.5]))
        width = int(size * rng.choice([0.5, 1, 1.9, 2]))
        top, left = rng.integers(3, size=2).tolist()
        settings = Preprocessing(
            size=size, interpolation=interpolation, crop={"top": top, "left": left}
        )
        screen = rng.integers(256, size=(top + height, left + width, *channels), dtype=np.uint8)
        shrink, frames, expected = ScreenShrinker(*screen.shape[:2], settings), [], []
        for changed_rows in (0, 1, 0, 5, height, 2):
            rows = rng.choice(len(screen), changed_rows)
            screen[rows] = rng.integers(256, size=screen[rows].shape)
            frames.append(shrink(screen))
            expected.append(resized_whole(screen, settings))
        np.testing.assert_array_equal(frames, expected)


@pytest.mark.parametrize("rom", ["ms_pacman", "enduro"])
def test_a_real_game_gives_the_frames_of_a_whole_resize(rom):
    settings, rng = Preprocessing(), np.random.default_rng(0)
    game = make_game(EnvSettings(id=rom), settings, 0)
    game.reset()
    for action in rng.integers(game.spec.num_actions, size=200):
        frame = game.step(action).frame
        np.testing.assert_array_equal(frame, resized_whole(game.screen, settings))
