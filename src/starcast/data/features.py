"""What is known of items and users besides their ratings."""

import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from starcast.data.columns import find
from starcast.data.table import Table
from starcast.data.values import MISSING, index_of, is_missing, to_numbers

MAX_GENRES = 256
MAX_CATEGORIES = 64
_NO_GENRE = {*MISSING, "(no genres listed)", "unknown"}
_YEAR = r"(1[5-9]\d\d|20\d\d)"
YEAR_IN_TITLE = re.compile(rf"\({_YEAR}(?:[-\u2013]\d{{0,4}} ?)?\)")
_YEAR_IN_CELL = re.compile(rf"(?<!\d){_YEAR}(?!\d)")


@dataclass(frozen=True)
class ItemFeatures:
    """Per item row: a title, an index into `years` (`len(years)` if missing), multi-hot genres."""

    titles: list[str]
    year: np.ndarray
    years: list[int]
    genres: np.ndarray
    genre_names: list[str]


@dataclass(frozen=True)
class UserFeatures:
    """One float32 block [user rows, columns] for each attribute; zeros where it is missing."""

    blocks: list[np.ndarray] = field(default_factory=list)


def year_in(cell: str) -> int | None:
    """The year in a cell such as 1999 or 31-Mar-1999."""
    return int(found[-1]) if (found := _YEAR_IN_CELL.findall(cell)) else None


def id_column(table: Table, role: str) -> int:
    """The column of a side table that holds the ids of `role`."""
    found = (find(table.header or [], name) for name in (role, "id"))
    return next((column for column in found if column is not None), 0)


def _aligned(table: Table, role: str, column: int | None, ids: pa.Array) -> list[str]:
    """A column's text for each row of the model; "" where the table has none."""
    cells = np.full(len(ids) + 1, "", dtype=object)
    if column is not None:
        codes, values = table.text(id_column(table, role))
        cells[index_of(values, ids)[codes]] = table.cells(column)
    return [*cells[:-1], ""]


def item_features(table: Table | None, ids: pa.Array) -> ItemFeatures:
    """Read titles, years and genres. Without a header the columns are item, title, genres."""
    titles = dates = genres = [""] * (len(ids) + 1)
    if table is not None:
        if table.header:
            columns = [find(table.header, role) for role in ("title", "year", "genres")]
        else:
            columns = [1, None, 2 if len(table.columns) > 2 else None]
        titles, dates, genres = (_aligned(table, "item", column, ids) for column in columns)

    found = [
        _YEAR_IN_CELL.findall(date) or YEAR_IN_TITLE.findall(title)
        for title, date in zip(titles, dates, strict=True)
    ]
    years = sorted({int(matches[-1]) for matches in found if matches})
    year = np.searchsorted(years, [int(matches[-1]) if matches else 9999 for matches in found])

    # Items share few combinations of genres, so each is parsed once.
    which, cells = pd.factorize(np.array(genres, dtype=object))
    listed = [{name.strip() for name in re.split("[|,;]", cell)} for cell in cells]
    counts: Counter[str] = Counter()
    for own, count in zip(listed, np.bincount(which).tolist(), strict=True):
        counts.update({name: count for name in sorted(own) if name.lower() not in _NO_GENRE})
    names = sorted(name for name, _ in counts.most_common(MAX_GENRES))
    hot = np.array([[name in own for name in names] for own in listed], dtype=bool)[which]
    return ItemFeatures(titles, year, years, hot, names)


def user_features(table: Table | None, ids: pa.Array) -> UserFeatures:
    """Encode every column but the id: one-hot, or by deciles if it holds many numbers."""
    if table is None:
        return UserFeatures()
    columns = [c for c in range(len(table.columns)) if c != id_column(table, "user")]
    blocks = (_encode(_aligned(table, "user", column, ids)) for column in columns)
    return UserFeatures([block.astype(np.float32) for block in blocks if block.shape[1]])


def _encode(cells: list[str]) -> np.ndarray:
    text = pc.utf8_lower(pc.utf8_normalize(pa.array(cells), "NFKC"))
    cells = text.to_pylist()
    numbers, present = to_numbers(text), ~is_missing(text)
    counts = Counter(np.array(cells, dtype=object)[present])
    if len(counts) > 32 and not np.isnan(numbers[present]).any():
        # "At least this decile" steps, so that neighbouring values share their weights.
        edges = np.unique(np.quantile(numbers[present], np.linspace(0.1, 0.9, 9)))
        steps = numbers[:, None] >= edges
        return (steps - steps[present].mean(0)) * present[:, None]
    common = sorted(value for value, n in counts.most_common(MAX_CATEGORIES) if n > 1)
    return index_of(text, pa.array(common, pa.string()))[:, None] == np.arange(len(common))
