"""Compiles the update into one graph, which a CUDA device replays without the host."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor

from dqn.agent.transfer import DeviceBatch
from dqn.agent.update import Update, UpdateResult
from dqn.support.torch_private import compile_errors, mark_static_address

logger = logging.getLogger(__name__)
Compiled = Callable[[DeviceBatch, Tensor], tuple[UpdateResult, Tensor]]


class CompiledUpdate:
    """Compiles at the first call. If that fails, it warns once and runs the plain update."""

    def __init__(self, update: Update, device: torch.device) -> None:
        self._plain = update
        self._device = device
        for tensor in update.optimizer.tensors():  # a CUDA graph may only write to fixed addresses
            mark_static_address(tensor)
        mode = "reduce-overhead" if device.type == "cuda" else None
        self._compiled: Compiled | None = torch.compile(
            update.__call__, fullgraph=True, dynamic=False, mode=mode
        )

    def __call__(self, batch: DeviceBatch, learning_rate: float) -> tuple[UpdateResult, Tensor]:
        if self._compiled is None:
            return self._plain(batch, learning_rate)
        # The rate is passed as a tensor, because each new float would compile a new graph.
        rate = torch.full((), learning_rate, device=self._device)
        torch.compiler.cudagraph_mark_step_begin()  # type: ignore[no-untyped-call]
        try:
            result, skip = self._compiled(batch, rate)
        except compile_errors() as error:
            logger.warning(
                "runner.compile=true does not work here, so the update runs uncompiled: %s",
                str(error).strip().partition("\n")[0],
            )
            self._compiled = None
            return self._plain(batch, learning_rate)
        # The graph's next replay overwrites its outputs, and these are read later.
        return UpdateResult(*(tensor.clone() for tensor in result)), skip
