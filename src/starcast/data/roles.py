"""Checking the roles that a column's place suggests against what the column holds."""

from collections.abc import Collection, Mapping

import numpy as np
import pyarrow.compute as pc

from starcast.data.scale import MAX_INFERRED_LEVELS, MAX_WHOLE_RATING, spanning
from starcast.data.table import Table
from starcast.data.values import is_missing, to_numbers
from starcast.errors import require

SAMPLE = 5000  # rows
TELLING = 30  # fewer rows than this say too little
COLUMNS = 40
_ADVICE = (
    "add a header of user, item and rating or, when training, set data.columns.user, "
    "data.columns.item and data.columns.rating"
)


def _numbers(table: Table, column: int) -> np.ndarray | None:
    """The sorted distinct numbers of a column that holds nothing else."""
    values = table.text(column)[1]
    numbers = to_numbers(values)[~is_missing(values)]
    return None if np.isnan(numbers).any() else np.unique(numbers)


def _like_ratings(numbers: np.ndarray | None) -> bool:
    if numbers is None or len(numbers) < 2 or np.abs(numbers).max() >= MAX_INFERRED_LEVELS:
        return False
    return bool(spanning(numbers).levels)


def _distinct(table: Table, *columns: int) -> float:
    """The share of the rows that differ in these columns."""
    codes = np.stack([table.text(column)[0] for column in columns])
    return np.unique(codes, axis=1).shape[1] / len(table)


def require_long(table: Table) -> None:
    """Refuse a matrix: a row for each user, and after the first, a column for each item."""
    if len(table.columns) < 5 or len(table) < 3:
        return
    body = table.part(slice(1, SAMPLE))  # the first row may hold the items' ids
    columns = [_numbers(body, n) for n in range(1, min(len(body.columns), COLUMNS))]
    if any(numbers is None for numbers in columns):
        return
    second, later = np.abs(columns[0]), np.abs(np.concatenate(columns[1:]))  # type: ignore[arg-type]
    require(
        not second.max(initial=0) <= later.max(initial=0) <= MAX_WHOLE_RATING,
        f"{table.name} looks like a matrix, with a column for each item. When training, set "
        "data.layout=wide; if it has one rating a row, set data.columns",
    )


def require_fitting(table: Table, columns: Mapping[str, int], guessed: Collection[str]) -> None:
    """Refuse `guessed` roles where another column looks more like the ratings."""
    if "rating" not in guessed or len(table) < TELLING:
        return
    # Runs of rows from all over, since a file may be sorted by any column.
    starts = range(0, len(table), max(len(table) // 10, SAMPLE // 10))
    some = table.part(*(slice(start, start + SAMPLE // 10) for start in starts))
    user, item, rating = (columns[role] for role in ("user", "item", "rating"))
    own = _numbers(some, rating)
    if own is None or not len(own):
        return
    for column in range(min(len(table.columns), COLUMNS)):
        if column == rating or not _like_ratings(numbers := _numbers(some, column)):
            continue
        assert numbers is not None
        if column in (user, item):
            # With ratings in the place of ids, the same pair comes again and again.
            other = user + item - column
            suspect = _distinct(some, user, item) < 0.9 < _distinct(some, other, rating)
            suspect |= (numbers % 1).any()
        else:
            # Row numbers in front push every column one place on.
            suspect = _distinct(some, 0) == 1 or (len(numbers) > 2 and not _like_ratings(own))
        require(
            not suspect or (own % 1).any(),
            f"{table.name}: column {column + 1} looks more like ratings than column {rating + 1}; "
            f"{_ADVICE}",
        )


def is_row_numbers(table: Table, column: int) -> bool:
    """Whether a column counts the rows, from 0 or 1."""
    codes, values = table.part(slice(SAMPLE)).text(column)
    if len(codes) < 3 or not pc.all(pc.utf8_is_digit(values)).as_py():
        return False
    numbers = to_numbers(values)[codes]
    return bool(numbers[0] <= 1 and (np.diff(numbers) == 1).all())
