"""A second thread for the learner. Kernels and products release the GIL, so it has its own core."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

# Handing a task over takes about as long as this many multiplications.
SMALLEST_TASK = 4_000_000
ALONE = nullcontext()


class Helper:
    """Runs tasks beside the caller. No result depends on which of the two threads computed it."""

    def __init__(self, threads: int = 1) -> None:
        self._threads = threads
        self._pool: ThreadPoolExecutor | None = None
        self._pending: list[tuple[Future[Any], Callable[[], Any]]] = []

    def share_threads(self, is_needed: bool) -> None:
        """While it is needed, it and the caller each get half of the threads for their products."""
        half = self._threads // 2
        if is_needed and half and self._pool is None:
            torch.set_num_threads(half)
            self._pool = ThreadPoolExecutor(1, "learner", torch.set_num_threads, (half,))
        elif not is_needed and self._pool:
            self._pool.shutdown()
            self._pool = None
            torch.set_num_threads(self._threads)

    def defer(self, task: Callable[[], Any], multiplications: int = SMALLEST_TASK) -> None:
        """Has `task` done by the end of the enclosing `together`."""
        if self._pool is None or multiplications < SMALLEST_TASK:
            task()
        else:
            self._pending.append((self._pool.submit(task), task))

    def together(self) -> AbstractContextManager[None]:
        """At its end the caller takes back what the helper has not begun, so it never idles."""
        return self._sharing() if self._pool else ALONE

    @contextmanager
    def _sharing(self) -> Iterator[None]:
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
