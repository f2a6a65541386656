"""Compiles the update into one graph, which a CUDA device replays without the host."""

import logging
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from dqn.agent.transfer import DeviceBatch, Sequences, as_device_scalar
from dqn.agent.update import Stepped, Update
from dqn.support.torch_private import compile_errors, has_hooks, mark_static_address

logger = logging.getLogger(__name__)
Compiled = Callable[..., Stepped]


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

    def __call__(
        self,
        batch: DeviceBatch,
        learning_rate: float | Tensor,
        sequences: Sequences | None = None,
        term_weights: Sequence[float | Tensor] = (),
        keep_gradients: bool = False,
    ) -> Stepped:
        if self._compiled and any(map(has_hooks, self._plain.online.modules())):
            logger.warning(
                "The network has hooks, which a graph would miss, so it runs uncompiled."
            )
            self._compiled = None
        if self._compiled is None:
            return self._plain(batch, learning_rate, sequences, term_weights, keep_gradients)
        # These are passed as tensors, because each new float would compile a new graph.
        rate, *weights = (
            as_device_scalar(value, self._device) for value in (learning_rate, *term_weights)
        )
        torch.compiler.cudagraph_mark_step_begin()  # type: ignore[no-untyped-call]
        try:
            stepped = self._compiled(batch, rate, sequences, weights, keep_gradients)
        except compile_errors() as error:
            logger.warning(
                "runner.compile=true does not work here, so the update runs uncompiled: %s",
                str(error).strip().partition("\n")[0],
            )
            self._compiled = None
            return self(batch, learning_rate, sequences, term_weights, keep_gradients)
        # The graph's next replay overwrites its outputs, and these are read later.
        return Stepped(
            tuple(tensor.clone() for tensor in stepped.statistics),
            {name: torch.as_tensor(value).clone() for name, value in stepped.metrics.items()},
            stepped.skip,
            [gradient.clone() for gradient in stepped.gradients],
        )
