"""Arrays that share memory with tensors, and the matrix product on them."""

import numpy as np
import torch
from torch import Tensor

from dqn.backends.numba.network import onednn
from dqn.types import Array

# NumPy is quicker to call than torch, and up to so many multiplications it starts no thread.
SMALL_PRODUCT = 200_000


def empty(*shape: int, dtype: torch.dtype = torch.float32) -> Array:
    """Torch aligns it, as a product's rounding may depend on that. Unused pages take no memory."""
    return torch.empty(shape, dtype=dtype, device="cpu").numpy()


def in_memory_order(tensor: Tensor) -> Tensor:
    """A convolution's weights lie with their channels last, and a `MapLayer`'s transposed."""
    tensor = tensor.detach()
    if tensor.ndim == 4:
        return tensor.permute(0, 2, 3, 1)
    return tensor.T if is_transposed(tensor) else tensor


def is_transposed(tensor: Tensor) -> bool:
    return tensor.ndim == 2 and not tensor.is_contiguous()


def as_array(tensor: Tensor) -> Array:
    """A view of a parameter: a vector, or a matrix in the order of its memory."""
    ordered = in_memory_order(tensor)
    return (ordered.view(len(ordered), -1) if ordered.ndim > 1 else ordered.view(-1)).numpy()


def grid_offsets(*axes: tuple[int, int]) -> Array:
    """The flat offsets of a grid, from the count and the step along each axis."""
    offsets = np.zeros(1, np.int64)
    for count, step in axes:
        offsets = np.add.outer(offsets, np.arange(count) * step).ravel()
    return offsets


def multiply(left: Array, right: Array, product: Array, add: bool = False) -> None:
    """Writes `left @ right` into `product`, or adds it."""
    if add:
        torch.from_numpy(product).addmm_(torch.from_numpy(left), torch.from_numpy(right))
    elif product.size * len(right) <= SMALL_PRODUCT:
        np.matmul(left, right, product)
    elif onednn.suits(*left.shape, right.shape[1]):
        product[:] = onednn.times_transposed(left, right.T)
    else:
        torch.mm(torch.from_numpy(left), torch.from_numpy(right), out=torch.from_numpy(product))
