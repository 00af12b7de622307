"""The model inside a checkpoint, and the files that a run writes once beside its checkpoints."""

import json
import pickle
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import torch

from starcast.data.arrays import tally
from starcast.data.catalogue import Catalogue
from starcast.data.dataset import Dataset
from starcast.data.history import History
from starcast.errors import StarcastError, require
from starcast.files import replacing
from starcast.folders import HISTORY
from starcast.inference.description import (
    OwnParts,
    describe,
    described_tensors,
    feature_tensors,
    migrate_state,
    rebuild,
    require_readable,
    section,
    with_tensors,
)
from starcast.inference.store import read_history, write_history
from starcast.inference.tensors import checksum, reading
from starcast.models.model import RatingModel
from starcast.threads import pooled

ITEMS = "items.parquet"


def origin(model: RatingModel, dataset: Dataset) -> dict[str, Any]:
    """What a checkpoint says of its model and data."""
    return (
        described_tensors(model, dataset.catalogue)
        | feature_tensors(dataset.catalogue)
        | {
            "description": describe(model, dataset.catalogue),
            "ids": json.dumps(dataset.catalogue.as_lists()),
            "fingerprint": dataset.fingerprint,
        }
    )


def write_context(folder: Path, dataset: Dataset) -> None:
    """Titles and histories, which are too large to repeat in every checkpoint."""
    with pooled(torch.get_num_threads()):
        history = dataset.derived.get("history") or History.of(dataset)
        if dataset.world.rank:
            return
        with replacing(folder / ITEMS) as items, replacing(folder / HISTORY) as draft:
            pq.write_table(dataset.catalogue.items, items)
            sums = {"fingerprint": dataset.fingerprint, "items": str(checksum(items))}
            write_history(draft, history, **sums)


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
        return migrate(checkpoint)


def migrate(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Bring the tensors of an earlier format up to date, in place."""
    best = [own.get("state") for own in checkpoint.get("callbacks", {}).values()]
    chain = [checkpoint.get("solver", {}).get(name) for name in ("chain", "means")]
    for state in filter(None, [checkpoint["state_dict"], *best, *chain]):
        migrate_state(checkpoint["description"], state)
    return checkpoint


def load_checkpoint(
    path: Path, checkpoint: dict[str, Any], own: OwnParts
) -> tuple[RatingModel, Catalogue, History | None]:
    """On the CPU. Away from its run's files, it has no titles and no history."""
    with reading(path):
        description, ids = checkpoint["description"], json.loads(checkpoint["ids"])
        catalogue = with_tensors(Catalogue.restore(description, **ids), checkpoint)
    history = None
    for folder in (path.parent, path.parent.parent):  # a ModelCheckpoint has a folder of its own
        if history or not (file := folder / HISTORY).exists():
            continue
        found, facts = read_history(file)
        if facts.get("fingerprint") == checkpoint["fingerprint"]:
            with reading(file):
                require(_agrees(history := found, catalogue), f"{file} is damaged")
            with reading(file := folder / ITEMS):
                require(facts.get("items") in (None, str(checksum(file))), f"{file} is damaged")
                (titled := pq.ParquetFile(file).read()).validate(full=True)
                catalogue = replace(catalogue, items=titled)
                require(catalogue.as_lists()["items"] == ids["items"], f"{file} is damaged")
    with reading(path):
        model = rebuild(description, section(checkpoint["state_dict"], "model"), catalogue, own)
    return model, catalogue, history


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
