"""Runs large products through oneDNN on AMD's processors, where torch's MKL is slow.

A batch is far smaller than a large dense layer's weights, so the weights are passed as the input:
the library then copies the batch into its own layout, and reads the weights where they lie.
"""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from dqn.support.system import processor_name
from dqn.support.torch_private import has_onednn_product, onednn_product
from dqn.types import Array

FEWEST_WEIGHTS = 500_000
FEWEST_MULTIPLICATIONS = 2_000_000
BLOCK = 64  # oneDNN compiles for each new shape, and sides of whole blocks keep the shapes few


@cache
def uses_onednn() -> bool:
    has_mkl: bool = torch.backends.mkl.is_available()  # type: ignore[no-untyped-call]
    return has_onednn_product() and has_mkl and "AMD" in processor_name()


@cache
def has_wider_vectors() -> bool:
    """MKL leaves AMD's AVX-512 unused."""
    return uses_onednn() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def is_quicker(weight: Tensor) -> bool:
    is_large = weight.numel() >= FEWEST_WEIGHTS
    return is_large and weight.is_cpu and weight.is_contiguous() and uses_onednn()


def suits(*sides: int) -> bool:
    """Whether it takes a product with these three sides."""
    is_large = math.prod(sides) >= FEWEST_MULTIPLICATIONS
    return is_large and not any(side % BLOCK for side in sides) and has_wider_vectors()


def times_transposed(left: Array, right: Array) -> Array:
    return onednn_product(torch.from_numpy(left), torch.from_numpy(right)).numpy()


def linear(input: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Equals `functional.linear`."""
    if input.ndim == 2 and 0 < len(input) < len(weight) and input.dtype == torch.float32:
        product: Tensor = _Product.apply(input, weight)  # type: ignore[no-untyped-call]
        return product + bias
    return functional.linear(input, weight, bias)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, input: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(input, weight)
        return _times_transposed(weight, input).T.contiguous()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        (gradient,), (input, weight) = gradients, context.saved_tensors
        return _times_transposed(gradient, weight.T), _times_transposed(gradient.T, input.T)


def _times_transposed(left: Tensor, right: Tensor) -> Tensor:
    right = right if right.T.is_contiguous() else right.contiguous()
    return onednn_product(left.contiguous(), right)
