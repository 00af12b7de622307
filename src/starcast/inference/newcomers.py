"""Reading new users' ratings: by item or by title, and on any scale."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starcast.data.columns import find, plain
from starcast.data.features import year_in
from starcast.data.ratings import Ratings
from starcast.data.reading import Source, table_of
from starcast.data.rows import RawRows
from starcast.data.scale import Scale, stated_scale
from starcast.data.table import Table
from starcast.data.values import to_numbers
from starcast.errors import require
from starcast.inference.catalogue import Catalogue
from starcast.inference.sources import no_item_matches

NEW_USER = "new"
_UNMATCHED = "\0"  # keeps a title like "300" from being taken for an id
# A column that only one site's export has, and that site's scale.
_SITES = {"letterboxduri": Scale(0.5, 5), "imdbrating": Scale(1, 10), "const": Scale(1, 10)}


class Newcomers(NamedTuple):
    ids: pa.Array
    ratings: Ratings
    unmatched: list[str]


def read_newcomers(
    source: Source, catalogue: Catalogue, own: Scale, stated: Sequence[float] | None, timed: bool
) -> Newcomers:
    """Ratings by item or by title, moved from the `stated` or recognised scale to the model's."""
    table = table_of(source, 2)
    if not len(table):
        nothing = np.zeros(0, np.int32)
        return Newcomers(
            pa.array([NEW_USER]), Ratings(nothing, nothing, nothing.astype(np.float32)), []
        )
    header = table.header or _guess_header(table)
    found = {
        role: find(header, role) for role in ("user", "item", "title", "year", "rating", "time")
    }
    if found["item"] is None and found["title"] is None:
        found["item"] = find(header, "id")
    at = {role: column for role, column in found.items() if column is not None}
    require(
        "rating" in at and ("item" in at or "title" in at),
        f"{table.name} needs the columns item and rating, or title, year and rating, not {header}",
    )
    columns = {role: table.columns[column] for role, column in at.items()}
    columns["item"] = pa.chunked_array([named := _items(table, at, catalogue)])
    if "user" not in columns:
        codes, ratings_text = table.text(at["rating"])
        empty = pc.and_(pc.equal(named, ""), pc.equal(ratings_text, "").take(codes))
        columns["user"] = pa.chunked_array([pc.if_else(empty, "", NEW_USER)])
    # The time column keeps its name, which says whether 45306 is a day.
    names = [header[at["time"]] if role == "time" else role for role in columns]
    raw = RawRows(replace(table, columns=[*columns.values()], header=names), True, timed)

    sites = (_SITES.get(plain(name)) for name in header)
    scale = stated_scale(stated, "the scale") if stated else next(filter(None, sites), own)
    raw.require_on(scale, "; state the ratings' own with --scale LOW,HIGH")
    ids = pc.unique(raw.as_given("user")) if raw.keep.any() else pa.array([NEW_USER])
    ratings = raw.indexed(ids, catalogue.ids[1])
    known = ratings.item < len(catalogue.items)
    unmatched = pc.unique(raw.as_given("item").filter(~known)).to_pylist()
    unmatched = [name.removeprefix(_UNMATCHED) for name in unmatched]
    if unmatched and not known.any():
        raise no_item_matches(table.name, unmatched[0], catalogue)
    ratings = ratings[known].latest()
    if ratings.time is not None and np.isnan(ratings.time).any():
        ratings = replace(ratings, time=None)
    return Newcomers(ids, replace(ratings, rating=own.moved_from(scale, ratings.rating)), unmatched)


def _guess_header(table: Table) -> list[str]:
    if len(table.columns) == 2:
        return ["item", "rating"]
    first, second = (to_numbers(table.text(column)[1]) for column in (0, 1))
    years = not ((second < 1800) | (second > 2100)).any() and not np.isnan(second).all()
    if years and np.isnan(first).any():
        return ["title", "year", "rating"]
    return ["user", "item", "rating", "time"][: len(table.columns)]


def _items(table: Table, at: dict[str, int], catalogue: Catalogue) -> pa.Array:
    """Each row's item as the model's id or, failing that, as it was named."""
    ids = catalogue.ids[1]
    if "item" in at:
        codes, names = table.text(at["item"])
        index = catalogue.find(names)
        found = ids.take(index.clip(max=len(ids) - 1))
        return pc.if_else(index < len(ids), found, names).take(codes)
    titles = table.cells(at["title"])
    years = table.cells(at["year"]) if "year" in at else [""] * len(titles)
    names = []
    for title, cell in zip(titles, years, strict=True):
        rows = catalogue.titles.match(title, year := year_in(cell))
        label = title + f" ({year})" * bool(year) + " [several match; give the year]" * bool(rows)
        names.append(ids[rows[0]].as_py() if len(rows) == 1 else title and _UNMATCHED + label)
    return pa.array(names, pa.string())
