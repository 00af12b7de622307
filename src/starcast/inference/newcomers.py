"""Reading new users' ratings: by item or by title, and on any scale."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starcast.data.catalogue import Catalogue
from starcast.data.columns import Dialect, find, locate, plain
from starcast.data.history import Csr
from starcast.data.ratings import Ratings
from starcast.data.reading import Source, member_of, table_of
from starcast.data.roles import require_fitting
from starcast.data.scale import Scale, stated_scale
from starcast.data.table import Table
from starcast.data.times import read_times
from starcast.data.values import distinct_ids, index_of, read_ratings, to_numbers
from starcast.errors import require
from starcast.inference.naming import item_column, named_items
from starcast.inference.sources import listed_items

NEW_USER = "new"
# A column that only one site's export has, and that site's scale.
_SITES = {
    "letterboxduri": Scale(0.5, 5),
    "imdbrating": Scale(1, 10),
    "const": Scale(1, 10),
    "exclusiveshelf": Scale(1, 5),
}


class NewRatings(NamedTuple):
    """`seen` lists each user's items that have no rating. Unless `named`, nobody's id is known."""

    ids: pa.Array
    named: bool
    ratings: Ratings
    seen: Csr
    unmatched: list[str]


def read_new_ratings(
    source: Source, catalogue: Catalogue, own: Scale, stated: Sequence[float] | None, timed: bool
) -> NewRatings:
    """Ratings by item or by title, moved from the `stated` or recognised scale to the model's."""
    table, ids = (
        table_of(member_of(source, "ratings.csv") or source, 1 + own.rated),
        pa.array([NEW_USER]),
    )
    if not len(table):
        return NewRatings(ids, False, Ratings.empty(), Csr.empty(2), [])
    table, at = _columns(table, catalogue, own.rated)
    items = named_items(table, at.get("item"), catalogue)
    sites = (_SITES.get(plain(name)) for name in table.header or [])
    scale = stated_scale(stated, "the scale") if stated else next(filter(None, sites), own)
    require(own.rated or not stated, "this model was trained on clicks, and has no scale")
    dialect = Dialect() if stated or scale != own else catalogue.dialect
    rating = np.ones(len(table), np.float32)
    if own.rated:
        rating = own.moved_from(scale, _ratings(table, at["rating"], scale, dialect))

    filled = pc.not_equal(items.label, "").to_numpy(zero_copy_only=False)
    column = at.get("item", find(table.header or [], "title") or 0)
    table.refuse(~filled & ~np.isnan(rating) & own.rated, column, "names no item")
    user = np.zeros(len(table), np.int32)
    if named := "user" in at and filled.any():
        codes, names = table.text(at["user"])
        blank = pc.equal(names, "").to_numpy(zero_copy_only=False)[codes]
        table.refuse(blank & filled, at["user"], "is not a user id")
        user = index_of(names, ids := distinct_ids(names.take(codes[filled])))[codes]

    known = items.item < len(catalogue.items)
    time = read_times(table, at["time"]) if timed and "time" in at else None
    rows = Ratings(user, items.item, rating, time)[known]
    unrated = rows[np.isnan(rows.rating)]
    seen = Csr.of(unrated.user, unrated.item, len(ids) + 1)
    if watched := member_of(source, "watched.csv"):
        more = listed_items(table_of(watched, 1), "watched items", catalogue)
        seen |= Csr.of(np.zeros_like(more), more, len(ids) + 1)
    ratings = rows[~np.isnan(rows.rating)].latest()
    return NewRatings(ids, bool(named), ratings, seen, items.unmatched(catalogue, table.name))


def _columns(table: Table, catalogue: Catalogue, rated: bool) -> tuple[Table, dict[str, int]]:
    """The table with a header, and its columns of user, item, rating and time."""
    chosen = catalogue.dialect.choices(table.header, width := len(table.columns))
    if table.header is None:
        if not chosen and (names := _usual_header(table, rated)):
            return _columns(
                replace(table, header=names + [""] * (width - len(names))), catalogue, rated
            )
        at, guessed = locate(table.name, None, width, ("user", "item", "rating"), chosen)
        require_fitting(table, at, guessed)
        return table, at
    names = [plain(name) for name in table.header]
    found = {role: find(table.header, role) for role in ("user", "rating", "time")}
    found |= {role: names.index(plain(str(name))) for role, name in chosen.items()}
    found["item"] = item_column(table, catalogue)
    at = {role: column for role, column in found.items() if column is not None}
    require(
        ("rating" in at or not rated) and ("item" in at or find(table.header, "title") is not None),
        f"{table.name} needs the columns item and rating, or title, year and rating, "
        f"not {table.header}",
    )
    return table, at


def _usual_header(table: Table, rated: bool) -> list[str] | None:
    if not rated:
        return ["user", "item"][-len(table.columns) :]
    if len(table.columns) == 2:
        return ["item", "rating"]
    first, second = (to_numbers(pa.array(table.cells(column))) for column in (0, 1))
    years = ((second > 1800) & (second < 2100)).sum() * 2 > (~np.isnan(second)).sum()
    titles = np.isnan(first).mean() > 0.5 and 2 * len(set(table.cells(0))) > len(table)
    return ["title", "year", "rating"] if years and titles else None


def _ratings(table: Table, column: int, scale: Scale, dialect: Dialect) -> np.ndarray:
    """NaN where there is none: sites also write 0 or -1, below their scale, for that."""
    rating = read_ratings(table, column, dialect.missing, dialect.levels)
    if (rating > scale.low).any():
        rating[np.isin(rating, (0, -1)) & (rating < scale.low)] = np.nan
    problem = f"is off the rating scale, {scale}; state the ratings' own with --scale LOW,HIGH"
    table.refuse(~np.isnan(rating) & ~scale.holds(rating), column, problem)
    return rating
