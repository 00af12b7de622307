"""The model folder: safetensors, JSON and Parquet. Opening one runs no code from it."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from starcast.data.history import History, Lists
from starcast.devices import enough_memory
from starcast.errors import StarcastError, require
from starcast.files import replacing
from starcast.inference.catalogue import Catalogue
from starcast.inference.description import (
    ScorerFactory,
    describe,
    rebuild,
    require_readable,
    section,
)
from starcast.inference.trained import Trained
from starcast.models.watching import Watching

DESCRIPTION, HISTORY = "model.json", "history.safetensors"
FILES = ("parameters.safetensors", "users.parquet", "items.parquet", HISTORY)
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


def _checksum(file: Path) -> int:
    with pa.memory_map(str(file)) as mapped:
        return zlib.crc32(mapped.read_buffer())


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


def write_history(file: Path, history: History, **metadata: str) -> None:
    arrays = {
        f"{part}.{name}": array
        for part in ("fitted", "held_out")
        for name, array in vars(getattr(history, part)).items()
    }
    strangers = json.dumps(history.strangers.to_pylist()).encode()
    arrays["strangers"] = np.frombuffer(bytearray(strangers), np.uint8)
    _write_tensors(file, {k: torch.from_numpy(v) for k, v in arrays.items()}, **metadata)


def read_history(file: Path) -> History:
    with reading(file):
        tensors = safetensors.torch.load_file(file)
        fitted, held_out = (
            Lists(tensors[f"{part}.starts"].numpy(), tensors[f"{part}.members"].numpy())
            for part in ("fitted", "held_out")
        )
        strangers = json.loads(tensors["strangers"].numpy().tobytes())
        return History(fitted, held_out, pa.array(strangers, pa.string()))


def _model_folder(root: Path) -> Path:
    return root / "model" if (root / "model").is_dir() else root


def model_files(root: Path) -> list[Path]:
    """The files of the model in a run or model folder."""
    folder = _model_folder(root)
    return [*(folder / name for name in (DESCRIPTION, *FILES)), *folder.glob("*.safetensors")]


def is_model(folder: Path) -> bool:
    return (folder / DESCRIPTION).is_file() and (folder / FILES[0]).is_file()


def save_model(folder: Path, trained: Trained) -> None:
    state = trained.model.state_dict() | trained.watching.state_dict(prefix="watching.")
    with replacing(folder) as draft:
        draft.mkdir()
        _write_tensors(draft / FILES[0], state)
        pq.write_table(trained.catalogue.users, draft / FILES[1])
        pq.write_table(trained.catalogue.items, draft / FILES[2])
        if trained.history:
            write_history(draft / HISTORY, trained.history)
        sums = {name: _checksum(draft / name) for name in FILES if (draft / name).exists()}
        description = describe(trained.model, trained.catalogue) | {"crc32": sums}
        (draft / DESCRIPTION).write_text(json.dumps(description, indent=2))


def load_model(root: Path, device: torch.device, scorer: ScorerFactory | None = None) -> Trained:
    """Open a model folder, or the one inside a run."""
    require(root.exists(), f"{root} does not exist")
    folder = _model_folder(root)
    advice = f"; make one with: starcast export {root} -o FOLDER" * (root.suffix == ".ckpt")
    file = folder / DESCRIPTION
    require(file.is_file(), f"{root} is neither a model folder nor a finished run{advice}")
    with reading(file):
        require_readable(description := json.loads(file.read_bytes()), file)
        sums = description["crc32"]
        for name in FILES if HISTORY in sums else FILES[:-1]:
            require((folder / name).is_file(), f"{folder / name} is missing")
            whole = _checksum(folder / name) == sums[name]
            require(whole, f"{folder / name} is damaged, or belongs to another model")
        state = safetensors.torch.load_file(folder / FILES[0])
        users, items = (pq.ParquetFile(folder / name).read() for name in FILES[1:3])
        catalogue = Catalogue(users, items, description["years"], description["genres"])
        watching = Watching(**section(state, "watching"))
    custom = scorer(len(users) + 1, len(items) + 1) if scorer else None
    with reading(file):
        model = rebuild(description, state, custom)
    history = read_history(folder / HISTORY) if HISTORY in sums else None
    with enough_memory("Use the CPU."):
        return Trained(model.to(device), watching.to(device), catalogue, history, device)
