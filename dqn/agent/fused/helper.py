"""A second thread for the learner. Kernels and products release the GIL, so it has its own core."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any

import torch

from dqn.support.devices import torch_threads

# Handing a task over takes about as long as this many multiplications.
SMALLEST_TASK = 4_000_000


class Helper:
    """Runs tasks beside the caller. No result depends on which of the two threads computed it."""

    def __init__(self) -> None:
        self._pool: ThreadPoolExecutor | None = None
        self._pending: list[tuple[Future[Any], Callable[[], Any]]] = []

    @property
    def is_running(self) -> bool:
        return self._pool is not None

    @contextmanager
    def running(self, threads: int) -> Iterator[None]:
        """Gives the caller and the helper half of `threads` each, for their products."""
        half = threads // 2
        with (
            torch_threads(half),
            ThreadPoolExecutor(1, "learner", torch.set_num_threads, (half,)) as self._pool,
        ):
            try:
                yield
            finally:
                self._pool = None

    def defer(self, task: Callable[[], Any], multiplications: int = SMALLEST_TASK) -> None:
        """Has `task` done by the end of the enclosing `together`."""
        if self._pool is None or multiplications < SMALLEST_TASK:
            task()
        else:
            self._pending.append((self._pool.submit(task), task))

    @contextmanager
    def together(self) -> Iterator[None]:
        """At its end the caller takes back what the helper has not begun, so it never idles."""
        try:
            yield
            for future, task in reversed(self._pending):
                if future.cancel():
                    task()
        finally:  # after an error too, nothing may go on writing to the buffers
            begun = [future for future, _ in self._pending if not future.cancel()]
            self._pending.clear()
            if begun:
                wait(begun)
        for future in begun:
            future.result()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Helper, ()
