"""Torch's fused Adam, with its state named by parameter so that it can be stored and remapped."""

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from dqn.types import State


class Adam:
    def __init__(self, network: nn.Module, eps: float) -> None:
        self._eps = eps
        named = dict(network.named_parameters())
        self.parameters: list[Tensor] = list(named.values())
        self._state = {
            "mean": {name: torch.zeros_like(p) for name, p in named.items()},
            "square": {name: torch.zeros_like(p) for name, p in named.items()},
            "steps": {name: torch.zeros((), device=p.device) for name, p in named.items()},
        }

    @torch.no_grad()
    def step(
        self, gradients: list[Tensor], learning_rate: float, divisor: Tensor | None, skip: Tensor
    ) -> None:
        """Apply `gradients / divisor`, unless `skip`. The device decides, so nothing waits."""
        on_mps = skip.device.type == "mps"  # its fused kernel can neither skip nor divide
        if on_mps and skip.item():
            return
        if on_mps and divisor is not None:
            gradients, divisor = [gradient / divisor for gradient in gradients], None
        # The fused kernel walks raw memory, so each gradient needs its parameter's layout.
        gradients = [
            g if g.stride() == p.stride() else torch.empty_like(p).copy_(g)
            for g, p in zip(gradients, self.parameters, strict=True)
        ]
        means, squares, steps = (list(part.values()) for part in self._state.values())
        adam(
            self.parameters,
            gradients,
            means,
            squares,
            [],
            steps,
            fused=True,
            grad_scale=divisor,
            found_inf=None if on_mps else skip.float(),
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=learning_rate,
            weight_decay=0.0,
            eps=self._eps,
            maximize=False,
        )

    def state_dict(self) -> State:
        return {
            kind: {name: tensor.cpu().numpy() for name, tensor in part.items()}
            for kind, part in self._state.items()
        }

    def load_state_dict(self, state: State) -> None:
        for kind, part in self._state.items():
            for name, tensor in part.items():
                tensor.copy_(torch.from_numpy(state[kind][name]))
