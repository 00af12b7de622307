"""The model folder: safetensors, JSON and Parquet. Opening one runs no code from it."""

import json
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from starcast.data.catalogue import Catalogue
from starcast.data.history import Csr, History
from starcast.devices import enough_memory
from starcast.errors import StarcastError, require
from starcast.files import replacing
from starcast.folders import DESCRIPTION, HISTORY, MODEL_FILES
from starcast.inference.description import (
    OwnParts,
    describe,
    described_tensors,
    migrate_state,
    rebuild,
    require_readable,
    section,
    with_tensors,
)
from starcast.inference.trained import Trained, UserPrior
from starcast.models.content import Content
from starcast.models.exposure import Exposure

FILES = MODEL_FILES[1:]
_DAMAGE = (OSError, LookupError, TypeError, ValueError, RuntimeError, AttributeError)


@contextmanager
def reading(file: Path) -> Iterator[None]:
    """Blame this file for whatever goes wrong in the block."""
    try:
        yield
    except StarcastError:
        raise
    except (*_DAMAGE, safetensors.SafetensorError, pa.ArrowException) as error:
        raise StarcastError(f"{file} is damaged: {str(error)[:200]}") from error


def checksum(file: Path) -> int:
    total = 0
    with file.open("rb", buffering=0) as stream:
        while block := stream.read(1 << 20):
            total = zlib.crc32(block, total)
    return total


def _write_tensors(file: Path, tensors: dict[str, Tensor], **metadata: str) -> None:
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


def _read_tensors(file: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """With the metadata. They are read, not mapped, since Windows cannot replace a mapped file."""
    with safetensors.safe_open(file, "pt", backend="pread") as opened:
        names = opened.keys()
        return {name: opened.get_tensor(name) for name in names}, opened.metadata() or {}


def _digest(value: Any) -> int:
    return zlib.crc32(json.dumps(value, sort_keys=True).encode())


def _history_digest(tensors: dict[str, Tensor], metadata: dict[str, str]) -> str:
    sums = {name: [str(t.dtype), zlib.crc32(t.numpy().data)] for name, t in tensors.items()}
    return str(_digest([sums, metadata]))


def write_history(file: Path, history: History, **metadata: str) -> None:
    """With `metadata`, the file stands alone and carries its own checksum."""
    arrays = {
        f"{part}.{name}": array
        for part in ("fitted", "held_out")
        for name, array in vars(getattr(history, part)).items()
    }
    strangers = json.dumps(history.strangers.to_pylist()).encode()
    arrays["strangers"] = np.frombuffer(bytearray(strangers), np.uint8)
    arrays |= {} if history.keys is None else {"keys": history.keys}
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    own = {"crc32": _history_digest(tensors, metadata)} if metadata else {}
    _write_tensors(file, tensors, **metadata, **own)


def read_history(file: Path) -> tuple[History, dict[str, str]]:
    """The history, and the file's metadata."""
    with reading(file):
        tensors, metadata = _read_tensors(file)
        if metadata.keys() - {"fingerprint"}:  # format 1 has no more than that
            stated = metadata.pop("crc32")
            require(stated == _history_digest(tensors, metadata), f"{file} is damaged")
        fitted, held_out = (
            Csr(tensors[f"{part}.starts"].numpy(), tensors[f"{part}.members"].numpy())
            for part in ("fitted", "held_out")
        )
        strangers = json.loads(tensors["strangers"].numpy().tobytes())
        keys = tensors["keys"].numpy() if "keys" in tensors else None
        return History(fitted, held_out, pa.array(strangers, pa.string()), keys), metadata


def save_model(folder: Path, trained: Trained) -> None:
    """Anything else that an earlier model's folder holds is kept."""
    state = trained.model.state_dict() | trained.exposure.state_dict(prefix="exposure.")
    if trained.exposure.from_taste is not None:
        del state["exposure.user_factors"]
    state |= described_tensors(trained.model, trained.catalogue)
    for side, content in trained.content.items():
        state |= content.state_dict(prefix=f"content.{side}.")
    if trained.prior:
        state |= {f"prior.{name}": tensor for name, tensor in trained.prior._asdict().items()}
    with replacing(folder) as draft:
        if folder.is_dir():
            shutil.copytree(folder, draft, True, lambda at, _: MODEL_FILES * (Path(at) == folder))
        draft.mkdir(exist_ok=True)
        _write_tensors(draft / FILES[0], state)
        pq.write_table(trained.catalogue.users, draft / FILES[1])
        pq.write_table(trained.catalogue.items, draft / FILES[2])
        if trained.history:
            write_history(draft / HISTORY, trained.history)
        sums = {name: checksum(draft / name) for name in FILES if (draft / name).exists()}
        description = describe(trained.model, trained.catalogue) | {"crc32": sums}
        sums[DESCRIPTION] = _digest(description)
        (draft / DESCRIPTION).write_text(json.dumps(description, indent=2))


def _checked_description(folder: Path) -> dict[str, Any]:
    with reading(file := folder / DESCRIPTION):
        require_readable(description := json.loads(file.read_bytes()), file)
        sums = description["crc32"]
        if description["starcast_format"] > 1 or DESCRIPTION in sums:
            whole = sums.pop(DESCRIPTION) == _digest(description)
            require(whole, f"{file} is damaged, or has been edited")
        for name in FILES if HISTORY in sums else FILES[:-1]:
            require((folder / name).is_file(), f"{folder / name} is missing")
            whole = checksum(folder / name) == sums[name]
            require(whole, f"{folder / name} is damaged, or belongs to another model")
    return description


def load_model(
    root: Path, device: torch.device, own: OwnParts = OwnParts(), with_history: bool = True
) -> Trained:
    """Open a model folder, or the one inside a run."""
    require(root.exists(), f"{root} does not exist")
    folder = root / "model" if (root / "model").is_dir() else root
    advice = f"; make one with: starcast export {root} -o FOLDER" * (root.suffix == ".ckpt")
    file = folder / DESCRIPTION
    require(file.is_file(), f"{root} is neither a model folder nor a finished run{advice}")
    description = _checked_description(folder)
    history = (
        read_history(folder / HISTORY)[0]
        if with_history and HISTORY in description["crc32"]
        else None
    )
    with reading(file), enough_memory("Use the CPU."):
        migrate_state(description, state := _read_tensors(folder / FILES[0])[0])
        tables = (pq.ParquetFile(folder / name).read() for name in FILES[1:3])
        catalogue = with_tensors(Catalogue.restore(description, *tables), state)
        model = rebuild(description, state, catalogue, own).to(device)
        exposure = Exposure(**{"user_factors": torch.empty(0)} | section(state, "exposure")).to(
            device
        )
        prior = {name: tensor.to(device) for name, tensor in section(state, "prior").items()}
        stored = {side: section(state, f"content.{side}") for side in ("user", "item")}
        content = {side: Content(own) for side, own in stored.items() if own}
        trained = Trained(
            model,
            exposure,
            catalogue,
            history,
            device,
            UserPrior(**prior) if prior else None,
            content,
        )
        if exposure.from_taste is None:
            return trained
        return replace(trained, exposure=exposure.estimated(exposure.from_taste, *trained.taste()))
