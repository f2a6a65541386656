"""The few private parts of torch that we need and that have no public counterpart.

Any release of torch may change them, so nothing else in the package names one.
"""

import torch
from torch import Tensor, nn


def mark_static_address(tensor: Tensor) -> None:
    """Promises the compiler that `tensor` never moves, so that a CUDA graph may write to it."""
    torch._dynamo.mark_static_address(tensor, guard=False)


def compile_errors() -> tuple[type[Exception], ...]:
    """Returns what `torch.compile` raises when it cannot compile a function."""
    return torch._dynamo.exc.TorchDynamoException, torch._dynamo.exc.FailOnRecompileLimitHit


def has_onednn_product() -> bool:
    return hasattr(torch.ops.mkldnn, "_linear_pointwise")


def onednn_product(left: Tensor, right: Tensor) -> Tensor:
    """Computes `left @ right.T` with oneDNN, without copying either into oneDNN's own layout."""
    product: Tensor = torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")
    return product


def has_hooks(module: nn.Module) -> bool:
    """Whether a forward or backward hook waits on `module`, on its children, or on all modules."""
    everywhere = nn.modules.module
    return bool(
        everywhere._global_forward_hooks
        or everywhere._global_forward_pre_hooks
        or everywhere._global_backward_hooks
        or everywhere._global_backward_pre_hooks
    ) or any(
        layer._forward_hooks
        or layer._forward_pre_hooks
        or layer._backward_hooks
        or layer._backward_pre_hooks
        for layer in (module, *module._modules.values())
        if layer is not None
    )
