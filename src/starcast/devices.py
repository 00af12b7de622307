"""Choosing the device, and explaining when it will not do."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from starcast.errors import OutOfMemory, require

log = logging.getLogger("starcast")


def choose_device(
    name: str, setting: str, count: int = 1, index: int | None = None
) -> torch.device:
    """The device that "auto", "cpu" or "gpu" means, if `count` of them are needed."""
    require(name in ("auto", "cpu", "gpu", "cuda"), f"{setting} must be auto, cpu or gpu: {name}")
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    require(torch.cuda.is_available(), f"{setting}={name}, but {no_gpu()}; use {setting}=cpu")
    found = torch.cuda.device_count()
    require(count <= found, f"trainer.devices needs {count} GPUs, but this machine has {found}")
    if not (fault := fault_of(index)):
        return torch.device("cuda", torch.cuda.current_device() if index is None else index)
    require(name == "auto", f"{setting}={name}, but {fault}; use {setting}=cpu")
    say_once(f"Using the CPU, since {fault}")
    return torch.device("cpu")


def no_gpu() -> str:
    return "PyTorch finds no CUDA device" if torch.version.cuda else "this PyTorch has no CUDA"


@cache
def fault_of(index: int | None) -> str | None:
    """Why a GPU cannot compute. PyTorch also lists cards that it was not built for."""
    try:
        with warnings.catch_warnings(action="ignore"):
            (torch.ones(2, device="cuda" if index is None else f"cuda:{index}") + 1).sum().item()
    except RuntimeError as error:
        return f"the GPU fails a trial operation ({str(error).strip().splitlines()[0]})"
    return None


@cache
def say_once(message: str) -> None:
    log.warning(message)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name(device)})"
    return (
        "chosen by each job"
        if device.type == "meta"
        else f"cpu ({torch.get_num_threads()} threads)"
    )


@contextmanager
def enough_memory(remedy: str) -> Iterator[None]:
    """Turn running out of GPU memory into a short error."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        facts = re.search(r"Tried to allocate.*?is free", str(error))
        detail = f" {facts.group()}." if facts else ""
        raise OutOfMemory(f"the GPU is out of memory.{detail} {remedy}") from error
