"""Text cells as ids and numbers."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from starcast.data.table import Table

MISSING = ["", "na", "n/a", "nan", "null", "none"]
BOOLEANS = ["False", "True"]
_WHOLE = r"^(-?(?:0|[1-9]\d*))(?:\.0+)?$"


def index_of(ids: pa.Array, vocabulary: pa.Array) -> np.ndarray:
    """Each id's index; an unknown id gets `len(vocabulary)`.

    76.0 is 76, and the other way round: a data frame writes whole numbers so beside an empty cell.
    """
    index = _exact_index(ids, vocabulary)
    for spelling in (r"\1", r"\1.0"):
        if len(rows := np.flatnonzero(index == len(vocabulary))):
            index, other = (
                index.copy(),
                pc.replace_substring_regex(ids.take(rows), _WHOLE, spelling),
            )
            index[rows] = _exact_index(other, vocabulary)
    return index


def _exact_index(ids: pa.Array, vocabulary: pa.Array) -> np.ndarray:
    if len(ids) * 8 < len(vocabulary):  # then hashing the vocabulary would be most of the work
        rows = pc.indices_nonzero(pc.is_in(vocabulary, ids)).to_numpy().astype(np.int32)
        found = pc.index_in(ids, vocabulary.take(rows)).fill_null(len(rows)).to_numpy()
        return np.append(rows, np.int32(len(vocabulary)))[found]
    return pc.index_in(ids, vocabulary).fill_null(len(vocabulary)).to_numpy()


def among(ids: pa.Array, vocabulary: pa.Array) -> np.ndarray:
    """Which ids are known."""
    return index_of(ids, vocabulary) < len(vocabulary)


def distinct_ids(ids: pa.Array) -> pa.Array:
    """In the order of their first use, with 76 standing for 76.0 where both occur."""
    ids = pc.unique(ids)
    pointed = ids.filter(pc.match_substring(ids, ".0"))
    plain = pc.replace_substring_regex(pointed, _WHOLE, r"\1")
    twins = pointed.filter(pc.and_(pc.not_equal(plain, pointed), pc.is_in(plain, ids)))
    return ids.filter(pc.invert(pc.is_in(ids, twins))) if len(twins) else ids


def is_missing(values: pa.Array) -> np.ndarray:
    """Which texts stand for "no value". Never used on ids."""
    return pc.is_in(pc.utf8_lower(values), pa.array(MISSING)).to_numpy(zero_copy_only=False)


def to_numbers(values: pa.Array) -> np.ndarray:
    """Texts as float64, with decimal commas; NaN where there is no finite number."""
    text = pc.replace_substring(values, ",", ".").to_pandas()
    numbers = pd.to_numeric(text, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def levels_of(table: Table, column: int) -> list[str]:
    """The words of a column that shows their order itself: an ordered category, or booleans."""
    listed = table.orders.get(column, [])
    if listed and np.isnan(to_numbers(pa.array(listed))).any():
        return listed
    found = {cell.lower() for cell in table.part(slice(1000)).text(column)[1].to_pylist()}
    return BOOLEANS if found & {"false", "true"} else []


def level_values(levels: Sequence[str]) -> np.ndarray:
    """The ratings that words stand for: 1, 2 and so on, but 0 and 1 for booleans."""
    return np.arange(len(levels), dtype=np.float64) + (list(levels) != BOOLEANS)


def read_ratings(
    table: Table, column: int, missing: Sequence[float | str] = (), levels: Sequence[str] = ()
) -> np.ndarray:
    """A column as float32, NaN where the cell is empty or holds a `missing` code.

    With `levels`, it holds those words, in any case.
    """
    values = (cells := table.coded(column)).values
    numbers, listed = to_numbers(values), pa.array([str(code) for code in missing], pa.string())
    coded = np.isin(numbers, to_numbers(listed)) | (index_of(values, listed) < len(listed))
    problem = 'is not a rating (data.missing lists codes for "none", and data.levels words)'
    if levels:
        words = (pc.utf8_lower(own) for own in (values, pa.array(levels, pa.string())))
        numbers = np.append(level_values(levels), np.nan)[index_of(*words)]
        problem = f"is none of the levels {list(levels)}"
    bad = ~(np.abs(numbers) < 1e30) & ~is_missing(values) & ~coded
    if bad.any():
        table.refuse(cells.spread(bad), column, problem)
    return cells.spread(np.where(coded, np.nan, numbers).astype(np.float32))
