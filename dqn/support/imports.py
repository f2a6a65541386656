"""Shortens a command's start and its exit."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def loading_torch() -> Iterator[None]:
    """Goes around the imports that first load torch, in a process that is the package's own.

    They make a great many objects that live until the end. The garbage collector would walk them
    again and again, while they load and at exit, which takes about a quarter of the start-up.
    """
    if "torch" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
