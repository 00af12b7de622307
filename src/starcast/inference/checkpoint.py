"""The model inside a checkpoint, and the files that a run writes once beside its checkpoints."""

import json
import pickle
import zipfile
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import safetensors
import torch

from starcast.data.history import History
from starcast.data.ratings import Dataset
from starcast.errors import StarcastError, require
from starcast.files import replacing
from starcast.inference.catalogue import Catalogue
from starcast.inference.description import describe, rebuild, require_readable, section
from starcast.inference.store import HISTORY, read_history, reading, write_history
from starcast.inference.trained import Trained
from starcast.models.model import RatingModel

ITEMS = "items.parquet"


def origin(model: RatingModel, dataset: Dataset) -> dict[str, Any]:
    """What a checkpoint says of its model and data."""
    catalogue = Catalogue.of(dataset)
    tables = {"users": catalogue.users, "items": catalogue.items.drop_columns("title")}
    return {
        "description": describe(model, catalogue),
        "ids": json.dumps({side: table.to_pydict() for side, table in tables.items()}),
        "fingerprint": dataset.fingerprint,
    }


def write_context(folder: Path, dataset: Dataset, catalogue: Catalogue) -> None:
    """Titles and histories, which are too large to repeat in every checkpoint."""
    with replacing(folder / ITEMS) as draft:
        pq.write_table(catalogue.items, draft)
    with replacing(folder / HISTORY) as draft:
        write_history(draft, History.of(dataset), fingerprint=dataset.fingerprint)


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Open a checkpoint without running code from it."""
    problem = f"{path} is damaged, or is not a Starcast checkpoint"
    try:
        with zipfile.ZipFile(path) as archive:
            require(archive.testzip() is None, problem)
        checkpoint = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except (zipfile.BadZipFile, RuntimeError, EOFError, ValueError, pickle.PickleError) as error:
        raise StarcastError(problem) from error
    require_readable(checkpoint.get("description") if isinstance(checkpoint, dict) else None, path)
    return checkpoint


def load_checkpoint(path: Path) -> Trained:
    """On the CPU. Away from its run's files, it has no titles and no history."""
    checkpoint = read_checkpoint(path)
    with reading(path):
        description, ids = checkpoint["description"], json.loads(checkpoint["ids"])
        model = rebuild(description, section(checkpoint["state_dict"], "model"))
        kinds = {"year": pa.int32(), "genres": pa.list_(pa.string())}
        users, items = (
            pa.table({name: pa.array(cells, kinds.get(name)) for name, cells in ids[side].items()})
            for side in ("users", "items")
        )
    items, history = items.add_column(2, "title", pa.repeat("", len(items))), None
    if _fingerprint(path.parent / HISTORY) == checkpoint["fingerprint"]:
        history = read_history(path.parent / HISTORY)
        with reading(path.parent / ITEMS):
            items = pq.ParquetFile(path.parent / ITEMS).read()
    catalogue = Catalogue(users, items, description["years"], description["genres"])
    return Trained.finish(model, catalogue, history, torch.device("cpu"))


def _fingerprint(history: Path) -> str | None:
    if not history.exists():
        return None
    with reading(history), safetensors.safe_open(history, "pt") as file:
        return (file.metadata() or {}).get("fingerprint")
