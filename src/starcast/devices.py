"""Choosing the device, and explaining when it will not do."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from starcast.errors import StarcastError, require


def choose_device(name: str, setting: str, count: int = 1) -> torch.device:
    """The device that "auto", "cpu" or "gpu" means, if `count` of them are needed."""
    require(name in ("auto", "cpu", "gpu", "cuda"), f"{setting} must be auto, cpu or gpu: {name}")
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    cause = "PyTorch finds no CUDA device" if torch.version.cuda else "this PyTorch has no CUDA"
    require(torch.cuda.is_available(), f"{setting}={name}, but {cause}; use {setting}=cpu")
    found = torch.cuda.device_count()
    require(count <= found, f"trainer.devices={count}, but this machine has {found} GPU(s)")
    return torch.device("cuda", torch.cuda.current_device())


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name(device)})"
    return f"cpu ({torch.get_num_threads()} threads)"


@contextmanager
def enough_memory(remedy: str) -> Iterator[None]:
    """Turn running out of GPU memory into a short error."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        facts = re.search(r"Tried to allocate.*?is free", str(error))
        detail = f" {facts.group()}." if facts else ""
        raise StarcastError(f"the GPU is out of memory.{detail} {remedy}") from error
