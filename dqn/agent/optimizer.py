"""Torch's fused Adam, with its state named by parameter so that it can be stored and remapped."""

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from dqn.types import State

BETA1, BETA2 = 0.9, 0.999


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

    def tensors(self) -> list[Tensor]:
        return [tensor for part in self._state.values() for tensor in part.values()]

    @torch.no_grad()
    def step(
        self,
        gradients: list[Tensor],
        learning_rate: float | Tensor,
        divisor: Tensor | None,
        skip: Tensor,
    ) -> None:
        """Apply `gradients / divisor`, unless `skip`. The device decides, so nothing waits."""
        # The compiler fuses the formula by itself, and the kernel for MPS cannot skip or divide.
        by_formula = torch.compiler.is_compiling() or skip.device.type == "mps"
        step = self.step_by_formula if by_formula else self._step_fused
        step(gradients, learning_rate, divisor, skip)

    def step_by_formula(
        self,
        gradients: list[Tensor],
        learning_rate: float | Tensor,
        divisor: Tensor | None,
        skip: Tensor,
    ) -> None:
        states = (part.values() for part in self._state.values())
        for gradient, *old in zip(gradients, self.parameters, *states, strict=True):
            weight, mean, square, steps = old
            scaled = gradient if divisor is None else gradient / divisor
            steps = steps + 1
            mean = BETA1 * mean + (1 - BETA1) * scaled
            square = BETA2 * square + (1 - BETA2) * scaled * scaled
            spread = (square / (1 - BETA2**steps)).sqrt() + self._eps
            weight = weight - learning_rate * mean / (1 - BETA1**steps) / spread
            for tensor, new in zip(old, (weight, mean, square, steps), strict=True):
                tensor.copy_(torch.where(skip, tensor, new))

    def _step_fused(
        self,
        gradients: list[Tensor],
        learning_rate: float | Tensor,
        divisor: Tensor | None,
        skip: Tensor,
    ) -> None:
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
            found_inf=skip.float(),
            amsgrad=False,
            beta1=BETA1,
            beta2=BETA2,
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
