"""What is known of items and users besides their ratings."""

import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starcast.data.columns import find, is_unnamed
from starcast.data.genres import flag_columns, flagged, multi_hot
from starcast.data.joining import Joined
from starcast.data.table import Table
from starcast.data.values import index_of, is_missing, to_numbers

MAX_CATEGORIES = 64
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


def _unnamed_columns(table: Table) -> list[int | None]:
    """Without a header: the title, then the genres, or the year if that is what they look like."""
    found: list[int | None] = [1, None, None]
    for column in range(2, min(len(table.columns), 4)):
        cells = [cell for cell in table.part(slice(1000)).cells(column) if cell]
        if 2 * sum(year_in(cell) is not None for cell in cells) > len(cells):
            found[1] = found[1] or column
        elif column == 2 or (found[1] and cells and 2 * len(set(cells)) <= len(cells)):
            found[2] = column
    return found


def item_features(joined: Joined | None, ids: pa.Array) -> tuple[ItemFeatures, list[str]]:
    """Titles, years and genres, and a note on how they were read."""
    titles = dates = genres = [""] * (len(ids) + 1)
    if joined:
        table, header = joined.table, joined.table.header
        roles = ("title", "year", "genres")
        columns = [find(header, role) for role in roles] if header else _unnamed_columns(table)
        titles, dates, genres = (joined.aligned(column, ids) for column in columns)
        if header and columns[2] is None and (flags := flag_columns(table)):
            genres = flagged([header[n] for n in flags], [joined.aligned(n, ids) for n in flags])
            columns += flags

    found = [
        _YEAR_IN_CELL.findall(date) or YEAR_IN_TITLE.findall(title)
        for title, date in zip(titles, dates, strict=True)
    ]
    years = sorted({int(matches[-1]) for matches in found if matches})
    year = np.searchsorted(years, [int(matches[-1]) if matches else 9999 for matches in found])
    hot, names, rare = multi_hot(genres)
    features = ItemFeatures(titles, year, years, hot, names)
    if not joined:
        return features, []
    read = f"{sum(map(bool, titles)):,} titles, {len(years)} years, {len(names)} genres"
    read += f" (left out {rare:,} rarer ones)" * bool(rare)
    return features, [f"{joined.note}; {read}{table.unused([joined.key, *columns])}"]


def user_features(joined: Joined | None, ids: pa.Array) -> tuple[UserFeatures, list[str]]:
    """Encode every column but the id: one-hot, or by deciles if it holds many numbers."""
    if not joined:
        return UserFeatures(), []
    table = joined.table
    columns = [n for n in range(len(table.columns)) if n != joined.key]
    blocks = {n: _encode(joined.aligned(n, ids)) for n in columns if not _numbering(table, n)}
    blocks = {n: block.astype(np.float32) for n, block in blocks.items() if block.shape[1]}
    note = f"{joined.note}; {len(blocks)} attributes{table.unused([joined.key, *blocks])}"
    return UserFeatures(list(blocks.values())), [note]


def _numbering(table: Table, column: int) -> bool:
    return table.header is not None and is_unnamed(table.header[column])


def _encode(cells: list[str]) -> np.ndarray:
    text = pc.utf8_lower(pc.utf8_normalize(pa.array(cells), "NFKC"))
    cells = text.to_pylist()
    numbers, present = to_numbers(text), ~is_missing(text)
    counts = Counter(np.array(cells, dtype=object)[present])
    stray = np.isnan(numbers[present]).sum()  # such as "unknown" among ages
    if len(counts) > 32 and stray <= max(1, present.sum() // 200):
        present &= ~np.isnan(numbers)
        # "At least this decile" steps, so that neighbouring values share their weights.
        edges = np.unique(np.quantile(numbers[present], np.linspace(0.1, 0.9, 9)))
        steps = numbers[:, None] >= edges
        return (steps - steps[present].mean(0)) * present[:, None]
    common = sorted(value for value, n in counts.most_common(MAX_CATEGORIES) if n > 1)
    return index_of(text, pa.array(common, pa.string()))[:, None] == np.arange(len(common))
