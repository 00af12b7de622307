"""Files of tensors, and noticing that one is damaged."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from starcast.errors import StarcastError, require

_DAMAGE = (OSError, LookupError, TypeError, ValueError, RuntimeError, AttributeError)


@contextmanager
def reading(file: Path) -> Iterator[None]:
    """Blame this file for whatever goes wrong in the block."""
    try:
        yield
    except StarcastError:
        raise
    except (
        *_DAMAGE,
        safetensors.SafetensorError,
        pa.ArrowException,
        BadZipFile,
        EOFError,
    ) as error:
        raise StarcastError(f"{file} is damaged: {str(error)[:200]}") from error


def checksum(file: Path) -> int:
    total = 0
    with file.open("rb", buffering=0) as stream:
        while block := stream.read(1 << 20):
            total = zlib.crc32(block, total)
    return total


def write_tensors(file: Path, tensors: dict[str, Tensor], **metadata: str) -> None:
    own, seen = {}, set()
    for name, tensor in tensors.items():
        tensor = tensor.cpu().contiguous()
        memory = tensor.untyped_storage().data_ptr()
        own[name] = tensor.clone() if memory in seen else tensor  # shared memory is refused
        seen.add(memory)
    file.touch()
    mode = file.stat().st_mode  # safetensors would make the file private
    try:
        safetensors.torch.save_file(own, file, metadata)
    except safetensors.SafetensorError as error:
        raise OSError(str(error)) from error
    file.chmod(mode)


def read_tensors(file: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """With the metadata. They are read, not mapped, since Windows cannot replace a mapped file."""
    with safetensors.safe_open(file, "pt", backend="pread") as opened:
        names = opened.keys()
        return {name: opened.get_tensor(name) for name in names}, opened.metadata() or {}


def digest(value: Any) -> int:
    return zlib.crc32(json.dumps(value, sort_keys=True).encode())


def _sealed_digest(tensors: dict[str, Tensor], metadata: dict[str, str]) -> str:
    sums = {name: [str(t.dtype), zlib.crc32(t.numpy().data)] for name, t in tensors.items()}
    return str(digest([sums, metadata]))


def write_arrays(file: Path, arrays: dict[str, np.ndarray], **metadata: str) -> None:
    """With `metadata`, the file stands alone and carries its own checksum."""
    tensors = {
        k: torch.from_numpy(np.require(v, requirements=["C", "W"])) for k, v in arrays.items()
    }
    own = {"crc32": _sealed_digest(tensors, metadata)} if metadata else {}
    write_tensors(file, tensors, **metadata, **own)


def read_arrays(file: Path) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    tensors, metadata = read_tensors(file)
    if metadata.keys() - {"fingerprint"}:  # format 1 has no more than that
        stated = metadata.pop("crc32")
        require(stated == _sealed_digest(tensors, metadata), f"{file} is damaged")
    return {name: tensor.numpy() for name, tensor in tensors.items()}, metadata
