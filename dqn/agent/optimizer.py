"""The optimisers. Their state is keyed by parameter name, so it can be stored and remapped."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from dqn.settings import OptimizerSettings
from dqn.types import State

BETA1, BETA2 = 0.9, 0.999
RMSPROP_DECAY = 0.95


def _bias_correction(beta: float, steps: Tensor) -> Tensor:
    """Adam's bias correction, 1 - beta ** steps, in a form that stays accurate in float32."""
    return -torch.expm1(steps * math.log(beta))


def adam_direction(gradient: Tensor, mean: Tensor, square: Tensor, t: Tensor, eps: float) -> Tensor:
    """Kingma and Ba, 2015: m / (sqrt(v) + eps), with both moments corrected for bias."""
    return (
        mean / _bias_correction(BETA1, t) / (square / _bias_correction(BETA2, t)).sqrt_().add_(eps)
    )


def radam_direction(
    gradient: Tensor, mean: Tensor, square: Tensor, t: Tensor, eps: float
) -> Tensor:
    """Liu et al., 2020, in torch's form: plain momentum until the variance can be estimated."""
    longest, unbiased = 2 / (1 - BETA2) - 1, _bias_correction(BETA2, t)
    length = longest - 2 * t * (1 - unbiased) / unbiased
    ratio = (length - 4) * (length - 2) * longest / ((longest - 4) * (longest - 2) * length)
    scale = (ratio * unbiased).sqrt() / square.sqrt().add_(eps)
    return torch.where(length > 5, scale, 1.0).mul_(mean).div_(_bias_correction(BETA1, t))


def rmsprop_direction(
    gradient: Tensor, mean: Tensor, square: Tensor, t: Tensor, eps: float
) -> Tensor:
    """Mnih et al., 2015: centred, with epsilon inside the root, and no momentum."""
    variance = torch.addcmul(square, mean, mean, value=-1).relu_()
    return variance.add_(eps).rsqrt_().mul_(gradient)


class Method(NamedTuple):
    mean_decay: float
    square_decay: float
    direction: Callable[[Tensor, Tensor, Tensor, Tensor, float], Tensor]


METHODS = {
    "adam": Method(BETA1, BETA2, adam_direction),
    "adamw": Method(BETA1, BETA2, adam_direction),
    "radam": Method(BETA1, BETA2, radam_direction),
    "rmsprop": Method(RMSPROP_DECAY, RMSPROP_DECAY, rmsprop_direction),
}


class Optimizer:
    def __init__(self, network: nn.Module, settings: OptimizerSettings) -> None:
        self._eps = settings.eps
        self._method = METHODS[settings.name]
        self._weight_decay = settings.weight_decay if settings.name == "adamw" else 0.0
        self._fusable = self._method.direction is adam_direction
        named = {name: p for name, p in network.named_parameters() if p.requires_grad}
        self.names = list(named)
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
        """Applies `gradients / divisor` unless `skip`, which the host never has to read."""
        # The compiler fuses the formula by itself, and the kernel for MPS cannot skip or divide.
        fused = self._fusable and not torch.compiler.is_compiling() and skip.device.type != "mps"
        (self._step_fused if fused else self.step_by_formula)(
            gradients, learning_rate, divisor, skip
        )

    def step_by_formula(
        self,
        gradients: list[Tensor],
        learning_rate: float | Tensor,
        divisor: Tensor | None,
        skip: Tensor,
    ) -> None:
        method, taken = self._method, (~skip).float()  # a skipped step has every rate at 0
        rate = learning_rate * taken
        states = (part.values() for part in self._state.values())
        for raw, weight, mean, square, steps in zip(
            gradients, self.parameters, *states, strict=True
        ):
            gradient = (raw if divisor is None else raw / divisor).masked_fill(skip, 0.0)
            steps.add_(taken)
            mean.lerp_(gradient, (1 - method.mean_decay) * taken)
            square.lerp_(gradient * gradient, (1 - method.square_decay) * taken)
            if self._weight_decay:
                weight.mul_(1 - rate * self._weight_decay)
            direction = method.direction(gradient, mean, square, steps.clamp(min=1), self._eps)
            weight.addcmul_(direction, rate, value=-1)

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
            weight_decay=self._weight_decay,
            decoupled_weight_decay=True,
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
