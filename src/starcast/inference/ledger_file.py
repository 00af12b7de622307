"""The file in which a run keeps its ratings. It is only read by what needs them."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa

from starcast.data.arrays import tally
from starcast.data.catalogue import Catalogue
from starcast.data.ledger import PARTS, SIDES, Ledger
from starcast.data.ratings import Ratings
from starcast.errors import require
from starcast.inference.tensors import json_array, read_arrays, reading, write_arrays

NOT_KEPT = "this model has not kept its ratings: use its run, or the model as it was fitted"
_TYPES = {"user": np.int32, "item": np.int32}  # which are stored in 16 bits where they fit


def write_ledger(file: Path, ledger: Ledger, catalogue: Catalogue) -> None:
    narrow = {side for side, ids in zip(SIDES, ledger.ids, strict=True) if len(ids) < 1 << 15}
    arrays = {
        f"{part}.{name}": column.astype(np.int16) if name in narrow else column
        for part, rows in ledger.parts.items()
        for name, column in vars(rows).items()
        if column is not None
    }
    others = [
        ids[len(own) :].to_pylist() for ids, own in zip(ledger.ids, catalogue.ids, strict=True)
    ]
    facts = {key: getattr(ledger, key) for key in ("fitted", "cells", "settings", "forecasts")}
    write_arrays(file, arrays | {"facts": json_array(facts | {"ids": others})}, kind="ratings")


def read_ledger(file: Path, catalogue: Catalogue) -> Ledger:
    with reading(file):
        arrays = read_arrays(file)[0]
        facts = json.loads(arrays.pop("facts").tobytes())
        columns: dict[str, dict[str, np.ndarray]] = {part: {} for part in (*PARTS, "seen")}
        for key, column in arrays.items():
            part, name = key.split(".")
            columns[part][name] = column.astype(_TYPES.get(name, column.dtype), copy=False)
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
