"""The model inside a checkpoint, and the files that a run writes once beside its checkpoints."""

import json
import pickle
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from starcast.data.arrays import tally
from starcast.data.history import History
from starcast.data.ratings import Dataset
from starcast.errors import StarcastError, require
from starcast.files import replacing
from starcast.folders import HISTORY
from starcast.inference.catalogue import Catalogue
from starcast.inference.description import (
    catalogue_of,
    describe,
    migrate_state,
    rebuild,
    require_readable,
    section,
)
from starcast.inference.store import checksum, read_history, reading, write_history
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
    with replacing(folder / ITEMS) as items, replacing(folder / HISTORY) as draft:
        pq.write_table(catalogue.items, items)
        sums = {"fingerprint": dataset.fingerprint, "items": str(checksum(items))}
        write_history(draft, History.of(dataset), **sums)


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Open a checkpoint without running code from it."""
    problem = f"{path} is damaged, or is not a Starcast checkpoint"
    try:
        with zipfile.ZipFile(path) as archive:
            require(archive.testzip() is None, problem)
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except (zipfile.BadZipFile, RuntimeError, EOFError, ValueError, pickle.PickleError) as error:
        raise StarcastError(problem) from error
    require_readable(checkpoint.get("description") if isinstance(checkpoint, dict) else None, path)
    with reading(path):
        best = [own.get("state") for own in checkpoint.get("callbacks", {}).values()]
        for state in filter(None, [checkpoint["state_dict"], *best]):
            migrate_state(checkpoint["description"], state, "model.")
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
    catalogue = catalogue_of(
        description, users, items.add_column(2, "title", pa.repeat("", len(items)))
    )
    history, facts = None, dict[str, str]()
    if (path.parent / HISTORY).exists():
        history, facts = read_history(path.parent / HISTORY)
    if not history or facts.get("fingerprint") != checkpoint["fingerprint"]:
        return Trained.finish(model, catalogue, None, torch.device("cpu"))
    with reading(file := path.parent / HISTORY):
        require(_agrees(history, catalogue), f"{file} is damaged")
    with reading(file := path.parent / ITEMS):
        require(facts.get("items") in (None, str(checksum(file))), f"{file} is damaged")
        (titled := pq.ParquetFile(file).read()).validate(full=True)
        require(titled.drop_columns("title").to_pydict() == ids["items"], f"{file} is damaged")
    return Trained.finish(model, replace(catalogue, items=titled), history, torch.device("cpu"))


def _agrees(history: History, catalogue: Catalogue) -> bool:
    """Format 1 has no checksum for this file, but the checkpoint knows every row's count."""
    (users, items), fitted, held = catalogue.row_counts, history.fitted, history.held_out
    return (
        np.array_equal(fitted.counts, np.pad(users, (0, len(history.strangers))))
        and all(
            0 <= own.members.min(initial=0) <= own.members.max(initial=0) < len(items)
            for own in (fitted, held)
        )
        and np.array_equal(tally(fitted.members, len(items)), items)
        and (held.starts[0], held.starts[-1]) == (0, len(held.members))
        and held.counts.min() >= 0
    )
