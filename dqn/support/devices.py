"""Chooses a torch device, and changes torch's global state for the length of a `with` block."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

from dqn.errors import ConfigError
from dqn.support.hardware import current_share
from dqn.types import Array

CPU = torch.device("cpu")
_tensors_only = ContextVar("tensors_only", default=False)


def choose_device(name: str) -> torch.device:
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    has_mps = torch.backends.mps.is_available()
    slot = current_share().slot
    if name in ("auto", "cuda") and gpus > 1 and slot is not None:
        return torch.device("cuda", slot % gpus)
    if name == "auto":
        return torch.device("cuda" if gpus else "mps" if has_mps else "cpu")
    kind, _, index = name.partition(":")
    if kind == "cuda" and int(index or 0) >= gpus:
        raise ConfigError(
            f"device={name}: torch {torch.__version__} sees {gpus} CUDA devices here. "
            "Use device=cpu or device=auto."
        )
    if kind == "mps" and not has_mps:
        raise ConfigError(
            "device=mps: this machine has no Apple GPU. Use device=cpu or device=auto."
        )
    return torch.device(kind, int(index)) if index else torch.device(kind)


def staged(array: Array, device: torch.device) -> torch.Tensor:
    """Prepares a copy to `device`. Only one from pinned memory runs while the host goes on."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory() if device.type == "cuda" else tensor


def upload(array: Array, device: torch.device) -> torch.Tensor:
    """Returns without waiting for a CUDA device, and without a copy on a CPU."""
    return staged(array, device).to(device, non_blocking=device.type == "cuda")


@contextmanager
def tensor_operations_only() -> Iterator[None]:
    """Turns off the CPU's shortcuts, whose NumPy code a graph would not record."""
    token = _tensors_only.set(True)
    try:
        yield
    finally:
        _tensors_only.reset(token)


def allows_shortcuts() -> bool:
    return not (torch.compiler.is_compiling() or _tensors_only.get())


def generator_of(device: torch.device) -> torch.Generator:
    if device.type != "cuda":
        return torch.default_generator
    index = torch.cuda.current_device() if device.index is None else device.index
    return torch.cuda.default_generators[index]


@contextmanager
def seeded(device: torch.device, seed: int) -> Iterator[None]:
    """Seeds torch's random numbers on `device`, and afterwards restores the caller's stream."""
    if device.type == "mps":  # its generator is private, and only these functions reach it
        before = torch.mps.get_rng_state()
        torch.mps.manual_seed(seed)
        try:
            yield
        finally:
            torch.mps.set_rng_state(before)
        return
    generator = generator_of(device)
    before = generator.get_state()
    generator.manual_seed(seed)
    try:
        yield
    finally:
        generator.set_state(before)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def computing_on(device: torch.device, tf32: bool | str) -> Iterator[None]:
    """Makes a CUDA `device` the current one, as graphs need, and applies `runner.tf32`."""
    if device.type != "cuda":
        yield
        return
    convolutions, products = torch.backends.cudnn, torch.backends.cuda.matmul
    before = convolutions.allow_tf32, products.allow_tf32
    convolutions.allow_tf32, products.allow_tf32 = bool(tf32), tf32 is True
    try:
        with torch.cuda.device(device):
            yield
    finally:
        convolutions.allow_tf32, products.allow_tf32 = before


def ran_out_of_gpu_memory(error: BaseException) -> bool:
    """It may have happened in a user's part, whose failures are wrapped to name that part."""
    return any(isinstance(cause, torch.OutOfMemoryError) for cause in (error, error.__cause__))
