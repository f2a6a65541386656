"""Puts the state of the user's parts into a checkpoint, which holds only arrays and JSON."""

import sys
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from dqn.errors import ConfigError
from dqn.support.plugins import blaming

CONTAINERS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set}


def save_part(name: str, part: object) -> Any:
    """None for a part that keeps no state."""
    has = [hasattr(part, method) for method in ("state_dict", "load_state_dict")]
    if has[0] != has[1]:
        raise ConfigError(f"{name} needs both state_dict and load_state_dict, or neither.")
    if not hasattr(part, "state_dict"):
        return None
    with blaming("The state of the part", name):
        return encode(part.state_dict())


def load_part(name: str, part: object, state: Any) -> None:
    """A part that is new at this resume has no state, and starts afresh."""
    if state is not None and hasattr(part, "load_state_dict"):
        with blaming("Restoring the state of the part", name):
            part.load_state_dict(decode(state))


def encode(node: Any) -> Any:
    """Tags each container and array with its type, so that `decode` gives back the same."""
    torch = sys.modules.get("torch")  # a part that holds tensors has imported it
    if torch and isinstance(node, torch.Tensor):
        values = node.detach().cpu()
        values = values.float() if values.dtype == torch.bfloat16 else values
        return {"tensor": values.numpy(), "dtype": str(node.dtype).removeprefix("torch.")}
    if isinstance(node, np.ndarray | np.generic) and node.dtype.kind in "biuf":
        return {"array" if isinstance(node, np.ndarray) else "scalar": np.asarray(node)}
    if isinstance(node, Mapping):
        return {"dict": [[encode(key), encode(value)] for key, value in node.items()]}
    if isinstance(node, deque):
        return {"deque": [encode(item) for item in node], "maxlen": node.maxlen}
    for kind, container in CONTAINERS.items():
        if isinstance(node, container):
            return {kind: [encode(item) for item in node]}
    if isinstance(node, bytes):
        return {"bytes": np.frombuffer(node, np.uint8)}
    if node is None or isinstance(node, bool | int | float | str):
        return node
    raise TypeError(
        f"a checkpoint cannot hold a {type(node).__name__}. Use tensors, numeric arrays, numbers, "
        "text, and dictionaries or lists of these"
    )


def decode(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    (kind, content), *_ = node.items()
    match kind:
        case "tensor":
            torch = sys.modules["torch"]
            return torch.tensor(content).to(getattr(torch, node["dtype"]))
        case "array":
            return content.copy()
        case "scalar":
            return content[()]
        case "bytes":
            return content.tobytes()
        case "dict":
            return {decode(key): decode(value) for key, value in content}
        case "deque":
            return deque(map(decode, content), node["maxlen"])
    return CONTAINERS[kind](map(decode, content))
