"""The model folder: safetensors, JSON and Parquet. Opening one runs no code from it."""

import json
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import torch

from starcast.data.arrays import json_array
from starcast.data.catalogue import Catalogue
from starcast.data.history import Csr, History
from starcast.data.ledger import Ledger
from starcast.data.scale import Scale
from starcast.devices import enough_memory
from starcast.errors import require
from starcast.files import replacing
from starcast.folders import DESCRIPTION, HISTORY, LEDGER, MODEL_FILES
from starcast.inference.description import (
    CUSTOM,
    GROUPS,
    OwnParts,
    describe,
    described_tensors,
    migrate_state,
    rebuild,
    require_readable,
    section,
    with_tensors,
)
from starcast.inference.ledger_file import read_ledger, write_ledger
from starcast.inference.tensors import (
    checksum,
    digest,
    read_arrays,
    read_tensors,
    reading,
    write_arrays,
    write_tensors,
)
from starcast.inference.trained import Trained, UserPrior
from starcast.models.content import Content
from starcast.models.exposure import Exposure

FILES = MODEL_FILES[1:-1]


def write_history(file: Path, history: History, **metadata: str) -> None:
    arrays = {
        f"{part}.{name}": array
        for part in ("fitted", "held_out")
        for name, array in vars(getattr(history, part)).items()
    }
    arrays["strangers"] = json_array(history.strangers.to_pylist())
    write_arrays(
        file, arrays | ({} if history.keys is None else {"keys": history.keys}), **metadata
    )


def read_history(file: Path) -> tuple[History, dict[str, str]]:
    """The history, and the file's metadata."""
    with reading(file):
        arrays, metadata = read_arrays(file)
        fitted, held_out = (
            Csr(arrays[f"{part}.starts"], arrays[f"{part}.members"])
            for part in ("fitted", "held_out")
        )
        strangers = pa.array(json.loads(arrays["strangers"].tobytes()), pa.string())
        return History(fitted, held_out, strangers, arrays.get("keys")), metadata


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
        write_tensors(draft / FILES[0], state)
        pq.write_table(trained.catalogue.users, draft / FILES[1])
        pq.write_table(trained.catalogue.items, draft / FILES[2])
        if trained.history:
            write_history(draft / HISTORY, trained.history)
        if trained.ledger:
            write_ledger(draft / LEDGER, trained.ledger(), trained.catalogue)
        sums = {name: checksum(draft / name) for name in FILES if (draft / name).exists()}
        description = describe(trained.model, trained.catalogue) | {"crc32": sums}
        sums[DESCRIPTION] = digest(description)
        (draft / DESCRIPTION).write_text(json.dumps(description, indent=2))


def _checked_description(folder: Path) -> dict[str, Any]:
    with reading(file := folder / DESCRIPTION):
        require_readable(description := json.loads(file.read_bytes()), file)
        sums = description["crc32"]
        if description["starcast_format"] > 1 or DESCRIPTION in sums:
            whole = sums.pop(DESCRIPTION) == digest(description)
            require(whole, f"{file} is damaged, or has been edited")
        for name in FILES if HISTORY in sums else FILES[:-1]:
            require((folder / name).is_file(), f"{folder / name} is missing")
            whole = checksum(folder / name) == sums[name]
            require(whole, f"{folder / name} is damaged, or belongs to another model")
    return description


def _opened(root: Path) -> tuple[Path, dict[str, Any]]:
    require(root.exists(), f"{root} does not exist")
    folder = root / "model" if (root / "model").is_dir() else root
    advice = f"; make one with: starcast export {root} -o FOLDER" * (root.suffix == ".ckpt")
    file = folder / DESCRIPTION
    require(file.is_file(), f"{root} is neither a model folder nor a finished run{advice}")
    return folder, _checked_description(folder)


def _catalogue(folder: Path, description: dict[str, Any]) -> Catalogue:
    return Catalogue.restore(
        description, *(pq.ParquetFile(folder / name).read() for name in FILES[1:3])
    )


def _ledger_of(root: Path, folder: Path, catalogue: Catalogue) -> Callable[[], Ledger] | None:
    files = [own.absolute() / LEDGER for own in (folder, root) if (own / LEDGER).is_file()]
    return partial(read_ledger, files[0], catalogue) if files else None


def own_roles(root: Path) -> list[str]:
    """The parts of a model whose code the caller has to supply."""
    description = _opened(root)[1]
    return [role for role in GROUPS if description[role] == CUSTOM]


def load_ledger(root: Path) -> tuple[Catalogue, Scale, Ledger | None]:
    """Without the model, whose scorer may be the user's own."""
    folder, description = _opened(root)
    read = _ledger_of(root, folder, catalogue := _catalogue(folder, description))
    return catalogue, Scale(**description["scale"]), read() if read else None


def load_model(
    root: Path, device: torch.device, own: OwnParts = OwnParts(), with_history: bool = True
) -> Trained:
    """Open a model folder, or the one inside a run."""
    folder, description = _opened(root)
    history = (
        read_history(folder / HISTORY)[0]
        if with_history and HISTORY in description["crc32"]
        else None
    )
    with reading(folder / DESCRIPTION), enough_memory("Use the CPU."):
        migrate_state(description, state := read_tensors(folder / FILES[0])[0])
        catalogue = with_tensors(_catalogue(folder, description), state)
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
            _ledger_of(root, folder, catalogue) if history else None,
        )
        if exposure.from_taste is None:
            return trained
        return replace(trained, exposure=exposure.estimated(exposure.from_taste, *trained.taste()))
