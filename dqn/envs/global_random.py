"""Gives each env its own copy of Python's and NumPy's global generators."""

import random

import numpy as np


class GlobalRandom:
    """While this is entered, `random` and `np.random` draw from this env's streams.

    So an env's draws do not depend on which envs share its process, and the caller's own streams
    do not move.
    """

    def __init__(self) -> None:
        self._python = random.getstate()
        self._numpy: np.random.BitGenerator = np.random.MT19937(0)

    def seed(self, seed: int) -> None:
        with self:
            random.seed(seed)
            np.random.seed(seed % 2**32)

    def __enter__(self) -> None:
        self._swap()

    def __exit__(self, *_: object) -> None:
        self._swap()

    def _swap(self) -> None:
        python, numpy = random.getstate(), np.random.get_bit_generator()  # type: ignore[attr-defined]
        random.setstate(self._python)
        np.random.set_bit_generator(self._numpy)  # type: ignore[attr-defined]
        self._python, self._numpy = python, numpy
