"""Sees each operation that torch runs. Like `torch_private`, it names private parts of torch."""

from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

# Batch norm changes these without declaring it.
_UNDECLARED = ("running_mean", "running_var")


class OperationWatcher(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """While it is entered, every operation goes through `run`, those of a backward pass too."""

    def run(self, operation: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        raise NotImplementedError

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.run(func, args, kwargs or {})


def written_arguments(
    operation: Any, arguments: tuple[Any, ...], options: dict[str, Any]
) -> Iterator[Tensor]:
    for index, declared in enumerate(operation._schema.arguments):
        if (declared.alias_info and declared.alias_info.is_write) or declared.name in _UNDECLARED:
            given = arguments[index] if index < len(arguments) else options.get(declared.name)
            yield from (leaf for leaf in leaves(given) if isinstance(leaf, Tensor))


def leaves(nested: Any) -> list[Any]:
    return _pytree.tree_leaves(nested)


def map_tensors(function: Callable[[Tensor], Tensor], nested: Any) -> Any:
    return _pytree.tree_map_only(Tensor, function, nested)
