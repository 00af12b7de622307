"""What is known of items and users besides their ratings."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starcast.data.columns import find, is_unnamed, listed
from starcast.data.genres import flag_columns, flagged, multi_hot
from starcast.data.joining import Joined
from starcast.data.schema import Feature, Features
from starcast.data.settings import DataSettings
from starcast.data.table import Table
from starcast.data.values import index_of, is_missing, to_numbers
from starcast.errors import require
from starcast.limits import MAX_FEATURES

type Cells = dict[str, list[str]]  # by column, the text for each of a model's rows
MAX_CATEGORIES = 64
LEAST = {"item": 2, "user": 5}  # rows that must share a value; a rarer one could name a person
NAMED = ("year", "genres")  # the features that the factorization has biases for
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
    columns: Features = field(default_factory=Features)  # all of them, these two included
    cells: Cells = field(default_factory=dict)  # what they were read from


@dataclass(frozen=True)
class UserFeatures:
    """One float32 block [user rows, columns] for each attribute; zeros where it is missing."""

    blocks: list[np.ndarray] = field(default_factory=list)
    columns: Features = field(default_factory=Features)
    cells: Cells = field(default_factory=dict)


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


def other_columns(
    joined: Joined, ids: pa.Array, taken: Collection[int | None] = ()
) -> dict[str, list[str]]:
    """By name, the cells of every column but the id's, row numbers and those that are `taken`."""
    table = joined.table
    left = [
        n
        for n in range(len(table.columns))
        if n not in (joined.key, *taken) and not _numbering(table, n)
    ]
    require(
        len(left) <= MAX_FEATURES,
        f"{table.name} has {len(left):,} features, over the limit of {MAX_FEATURES}; join related "
        "numbers into one column of vectors",
    )
    names = [table.header[n] if table.header else f"column{n + 1}" for n in left]
    names = [
        name if names.index(name) == at and name not in NAMED * bool(taken) else f"{name}{n + 1}"
        for at, (n, name) in enumerate(zip(left, names, strict=True))
    ]
    return {name: joined.aligned(n, ids) for name, n in zip(names, left, strict=True)}


def cells_of(side: str, joined: Joined | None, ids: pa.Array) -> Cells:
    return (item_columns if side == "item" else other_columns)(joined, ids) if joined else {}


def item_columns(joined: Joined, ids: pa.Array) -> Cells:
    """The cells of "title", "year" and "genres", whatever the table calls them, and of the rest."""
    table, header = joined.table, joined.table.header
    columns = (
        [find(header, role) for role in ("title", *NAMED)] if header else _unnamed_columns(table)
    )
    titles, dates, genres = (joined.aligned(column, ids) for column in columns)
    if header and columns[2] is None and (flags := flag_columns(table)):
        genres = flagged([header[n] for n in flags], [joined.aligned(n, ids) for n in flags])
        columns += flags
    years = [
        "".join((_YEAR_IN_CELL.findall(date) or YEAR_IN_TITLE.findall(title))[-1:])
        for title, date in zip(titles, dates, strict=True)
    ]
    return {"title": titles, "year": years, "genres": genres} | other_columns(joined, ids, columns)


def item_features(cells: Cells, rows: int, settings: DataSettings) -> tuple[ItemFeatures, str]:
    """And a note on how they were read. The title is only a feature if it is given a kind."""
    if not cells:
        return ItemFeatures([""] * rows, np.zeros(rows, int), [], np.zeros((rows, 0), bool), []), ""
    titles, blank = cells["title"], [""] * rows
    dates, genres = (blank if settings.kind(name) is False else cells[name] for name in NAMED)
    years = sorted({int(date) for date in dates if date})
    year = np.searchsorted(years, [int(date or 9999) for date in dates])
    hot, names, rare = multi_hot(genres)
    usual = {"title": False, "year": "number", "genres": "set"}
    columns, told = _encoded("item", cells, settings, usual)
    read = f"{sum(map(bool, titles)):,} titles, {len(years)} years, {len(names)} genres"
    read += f" (left out {rare:,} rarer ones)" * bool(rare)
    return ItemFeatures(titles, year, years, hot, names, columns, cells), read + told


def user_features(cells: Cells, settings: DataSettings) -> tuple[UserFeatures, str]:
    blocks = (_encode(own) for name, own in cells.items() if settings.kind(name) is not False)
    attributes = [block.astype(np.float32) for block in blocks if block.shape[1]]
    columns, told = _encoded("user", cells, settings, {})
    return UserFeatures(attributes, columns, cells), f"{len(attributes)} attributes{told}"


def _encoded(
    side: str, columns: dict[str, list[str]], settings: DataSettings, usual: dict[str, Any]
) -> tuple[Features, str]:
    """The features, and the end of a note. A column in which nothing repeats is of no use."""
    schema, unused = [], []
    for name, cells in columns.items():
        kind = usual.get(name) if settings.kind(name) is None else settings.kind(name)
        feature = kind is not False and Feature.learned(
            name, cells, kind, LEAST[side], settings.text_model
        )
        if feature and feature.values and len(set(cells[:-1])) > 1:
            schema.append(feature)
        elif name not in usual:
            unused.append(name)
    shown = ", ".join(
        str(own) for own in schema if own.name not in usual or settings.kind(own.name)
    )
    told = f"; features {shown}" * bool(shown)
    told += f"; left unused column{'s' * (len(unused) > 1)} {listed(unused)}" * bool(unused)
    return Features(schema, [own.encode(columns[own.name]) for own in schema]), told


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
