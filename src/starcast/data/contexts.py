"""The circumstances of a rating, such as the device or the company, as indices.

All columns share one list of values. Index 0 is "not known", and has no effect. Each column then
has an index for an empty cell, and one for each of its values or steps.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np
import pyarrow as pa

from starcast.data.arrays import gather
from starcast.data.columns import listed, plain
from starcast.data.schema import Feature, kind_of
from starcast.data.values import is_missing
from starcast.errors import require

STEPS = 10


def learned(name: str, distinct: list[str], kind: str | None) -> Feature:
    """Whatever is neither a number nor a date is a category."""
    require(kind in (None, "category", "number", "date"), f"the context {name} cannot be {kind}")
    kind = kind or kind_of(name, distinct)
    feature = Feature.learned(
        name, distinct, kind if kind in ("number", "date") else "category", 1, steps=STEPS
    )
    require(feature.values, f"the context {name!r} is empty, or never varies")
    return replace(feature, values=["lowest", *feature.values]) if feature.numbers else feature


def starts(schema: Sequence[Feature]) -> list[int]:
    """Where each column's indices begin, and where the last ends."""
    return [*accumulate((len(own.values) + 1 for own in schema), initial=1)]


def labels(schema: Sequence[Feature]) -> list[tuple[str, str]]:
    """The column and the value of every index from 1."""
    return [(own.name, value) for own in schema for value in ("", *own.values)]


def indexed(
    schema: Sequence[Feature], columns: Sequence[tuple[np.ndarray, pa.Array] | None], rows: int
) -> np.ndarray:
    """[rows, features], from each column's codes and texts; None is a column that is not there."""
    found = np.zeros((rows, len(schema)), np.int32)
    for n, (feature, start, column) in enumerate(
        zip(schema, starts(schema), columns, strict=False)
    ):
        if column:
            place = feature.places(column[1].to_pylist())
            index = np.where(is_missing(column[1]), start, (start + 1 + place) * (place >= 0))
            found[:, n] = gather(index, column[0])
    return found


def stated(schema: Sequence[Feature], given: Mapping[str, object]) -> np.ndarray:
    """The indices of one context."""
    names, columns = [plain(own.name) for own in schema], [None] * len(schema)
    for name, value in given.items():
        known = listed([own.name for own in schema]) or "none; train with data.context"
        require(plain(name) in names, f"there is no context {name!r}; the model has {known}")
        feature, text = schema[n := names.index(plain(name))], str(value).strip()
        found = not text or feature.places([text])[0] >= 0
        require(found, f"the context {name} has no value {text!r}, only {listed(feature.values)}")
        columns[n] = np.zeros(1, int), pa.array([text])  # type: ignore[call-overload]
    return indexed(schema, columns, 1)[0]
