"""The file in which a run keeps its ratings. It is only read by what needs them."""

import json
import zipfile
from collections import deque
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa

from starcast.data.arrays import json_array, tally
from starcast.data.catalogue import Catalogue
from starcast.data.ledger import PARTS, SIDES, Ledger
from starcast.data.ratings import Ratings
from starcast.errors import require
from starcast.files import replacing
from starcast.inference.tensors import reading
from starcast.world import World

NOT_KEPT = "this model has not kept its ratings: use its run, or the model as it was fitted"
_TYPES = {"user": np.int32, "item": np.int32}  # which are stored in 16 bits where they fit


def _arrays(ledger: Ledger, catalogue: Catalogue, world: World) -> Iterator[tuple[str, np.ndarray]]:
    """One process's share of a column at a time, so that the first never holds them all."""
    narrow = {side for side, ids in zip(SIDES, ledger.ids, strict=True) if len(ids) < 1 << 15}
    for part, rows in ledger.parts.items():
        for name, column in vars(rows).items():
            for rank in range(0 if column is None else world.size if part == "train" else 1):
                share = world.at_first(column[: None if rank == world.rank else 0])
                yield f"{part}.{name}.{rank}", share.astype(np.int16) if name in narrow else share
    others = [
        ids[len(own) :].to_pylist() for ids, own in zip(ledger.ids, catalogue.ids, strict=True)
    ]
    facts = {key: getattr(ledger, key) for key in ("fitted", "cells", "settings", "forecasts")}
    yield "facts", json_array(facts | {"ids": others})


def write_ledger(file: Path, ledger: Ledger, catalogue: Catalogue, world: World = World()) -> None:
    """As `numpy.savez` would. Every process calls it, and the first one writes."""
    arrays = _arrays(ledger, catalogue, world)
    if world.rank:
        deque(arrays, 0)
        return
    with replacing(file) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, array in arrays:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_ledger(file: Path, catalogue: Catalogue) -> Ledger:
    with reading(file), np.load(file, allow_pickle=False) as arrays:
        facts = json.loads(arrays["facts"].tobytes())
        columns: dict[str, dict[str, np.ndarray]] = {part: {} for part in (*PARTS, "seen")}
        for (part, name), keys in groupby(arrays.files[:-1], lambda key: key.split(".")[:2]):
            columns[part][name] = np.concatenate(
                [arrays[key] for key in keys], dtype=_TYPES.get(name)
            )
        facts["ids"] = tuple(
            pa.concat_arrays([own, pa.array(others, pa.string())])
            for own, others in zip(catalogue.ids, facts["ids"], strict=True)
        )
        ledger = Ledger({part: Ratings(**own) for part, own in columns.items()}, **facts)
    require(describes(ledger, catalogue), f"{file} belongs to another model")
    return ledger


def describes(ledger: Ledger, catalogue: Catalogue) -> bool:
    """Whether its fitted ratings are as many, for every user and item, as the model's."""
    for side, counts in zip(SIDES, catalogue.row_counts, strict=True):
        columns = [getattr(ledger.parts[name], side) for name in ledger.fitted]
        if any(own.max(initial=0) >= len(counts) for own in columns):
            return False
        if not np.array_equal(sum(tally(own, len(counts)) for own in columns), counts):
            return False
    return True
