"""Turns the keys that are held into an action."""

import re
from collections.abc import Sequence

JOYSTICK = {"UP": "↑", "DOWN": "↓", "LEFT": "←", "RIGHT": "→", "FIRE": "Space"}
JOYSTICK_ACTION = re.compile(f"NOOP|({'|'.join(JOYSTICK)})+")
DIGITS = 10


class Keyboard:
    """Atari's actions are named after the joystick. Those of other envs get the digits."""

    def __init__(self, action_names: Sequence[str], is_atari: bool) -> None:
        # Each action has some chords, and a chord is the keys that are held together.
        self._chords: list[list[tuple[str, ...]]]
        if is_atari and all(
            map(JOYSTICK_ACTION.fullmatch, action_names)
        ):  # a wrapper may change them
            self._chords = [
                [tuple(key for word, key in JOYSTICK.items() if word in name)]
                for name in action_names
            ]
            return
        digits = [str(at) for at in range(DIGITS)]
        if set(action_names) <= set(digits):  # so that an action named 1 is not on the key 0
            digits = list(action_names)
        self._chords = [[(key,) for key in digits[at : at + 1]] for at in range(len(action_names))]
        if len(action_names) in (2, 3):  # as in CartPole and MountainCar, the first goes left
            arrows = "←→" if len(action_names) == 2 else "←↓→"
            for chords, arrow in zip(self._chords, arrows, strict=True):
                chords.append((arrow,))

    @property
    def labels(self) -> list[str]:
        return [" or ".join(map(" ".join, chords)) for chords in self._chords]

    def action(self, held: Sequence[str]) -> int | None:
        """Returns the action that uses most of the keys, and of those the one pressed last.

        So Space serves while an arrow is held in Breakout, which has no action for both. NOOP needs
        no key, but few envs have it.
        """
        places = {key: place for place, key in enumerate(held)}
        fitting = [
            (len(chord), sorted(map(places.__getitem__, chord), reverse=True), action)
            for action, chords in enumerate(self._chords)
            for chord in chords
            if all(key in places for key in chord)
        ]
        return max(fitting)[-1] if fitting else None
