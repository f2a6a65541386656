"""The one container of policies, checkpoints and replay: a versioned, checksummed safetensors file.

Arrays are its tensors. Everything else is JSON under the metadata key `dqn`, after a SHA-256 of
that JSON and of the arrays. Reading one runs no code.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from dqn.errors import DamagedFileError, DqnError
from dqn.support.files import replacing
from dqn.types import Array, State

FORMAT_VERSION = 1
_ARRAY = "$array"


def write_archive(path: Path, kind: str, content: State) -> str:
    """Write atomically, without copying the arrays, and return the checksum."""
    arrays: dict[str, Array] = {}
    header = {"kind": kind, "version": FORMAT_VERSION, "content": _split(content, "", arrays)}
    text = json.dumps(header)
    checksum = _checksum(text, arrays)
    with replacing(path) as partial:
        partial.touch()
        permissions = partial.stat().st_mode
        try:
            save_file(arrays, partial, metadata={"dqn": f"{checksum} {text}"})
        except SafetensorError as error:
            if code := re.search(r"os error (\d+)", str(error)):
                raise OSError(int(code[1]), os.strerror(int(code[1])), str(path)) from error
            raise
        partial.chmod(permissions)  # safetensors would leave the file private to its owner
    return checksum


def read_archive(path: Path, kind: str, checksum: str | None = None) -> State:
    """Read and verify a file. With `checksum`, it must also be that very file."""
    with _opened(path, kind) as file:
        stored, _, text = file.metadata()["dqn"].partition(" ")
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if _checksum(text, arrays) != stored or checksum not in (None, stored):
            raise DamagedFileError(f"{path} is damaged: its checksum does not match.")
        header = json.loads(text)
        if header["version"] > FORMAT_VERSION:
            raise DqnError(
                f"{path} has format version {header['version']}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade the package to open it."
            )
        if header["kind"] != kind:
            raise DamagedFileError(f"{path} is a {header['kind']} file, not a {kind} file.")
        content: State = _join(header["content"], arrays)
        return content


@contextmanager
def _opened(path: Path, kind: str) -> Iterator[Any]:
    if not path.is_file():
        raise DamagedFileError(f"{path} is missing.")
    path.open("rb").close()  # a file that may not be read is not a damaged one
    try:
        with safe_open(path, framework="numpy") as file:
            yield file
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise DamagedFileError(
            f"{path} is truncated, damaged, or not a {kind} file of this trainer."
        ) from error


def _checksum(text: str, arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _split(node: Any, name: str, arrays: dict[str, Array]) -> Any:
    if isinstance(node, np.ndarray):
        arrays[name] = np.asarray(node, order="C")
        return {_ARRAY: name}
    prefix = f"{name}/" if name else ""
    if isinstance(node, dict):
        return {key: _split(value, f"{prefix}{key}", arrays) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return [_split(value, f"{prefix}{index}", arrays) for index, value in enumerate(node)]
    return node.item() if isinstance(node, np.generic) else node


def _join(node: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(node, dict):
        if _ARRAY in node:
            return arrays[node[_ARRAY]]
        return {key: _join(value, arrays) for key, value in node.items()}
    return [_join(value, arrays) for value in node] if isinstance(node, list) else node
