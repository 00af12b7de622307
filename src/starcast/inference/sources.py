"""Reading what is handed to a trained model: pairs, and lists of ids."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from numbers import Number
from os import PathLike

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from starcast.data.catalogue import Catalogue
from starcast.data.columns import Choice, find, is_unnamed, listed
from starcast.data.history import Csr
from starcast.data.joining import named_columns
from starcast.data.ratings import Ratings
from starcast.data.reading import Source, member_of, table_of
from starcast.data.roles import is_row_numbers
from starcast.data.rows import RawRows
from starcast.data.scale import Scale
from starcast.data.table import Table, from_frame
from starcast.data.values import distinct_ids, index_of
from starcast.errors import require
from starcast.inference.naming import Named, by_name, item_column, named_items
from starcast.inference.ranking import Exclusion

log = logging.getLogger("starcast")
type Id = str | int
type Ids = Id | Iterable[Id] | pd.DataFrame | PathLike[str]


def _as_table(ids: Ids, role: str, member: str) -> Table:
    if isinstance(ids, PathLike) or hasattr(ids, "columns"):
        return table_of(member_of(ids, member) or ids, 1)  # type: ignore[arg-type]
    given = [ids] if isinstance(ids, Number | str) else list(ids)  # type: ignore[arg-type]
    return replace(from_frame(pd.DataFrame({role: given})), name=f"the {role}s", header=None)


def _only_column(table: Table) -> int | None:
    """The column of a list whose header, if it has one, does not say."""
    if table.header is None:
        return int(len(table.columns) == 2 and is_row_numbers(table, 0))
    named = [n for n, name in enumerate(table.header) if not is_unnamed(name)]
    return named[0] if len(named) == 1 else None


def read_users(ids: Ids, catalogue: Catalogue | None = None) -> pa.Array:
    """One id, several, or a column of a DataFrame or Path: as text, without repeats."""
    if isinstance(ids, str | int):
        return pa.array([str(ids).strip()])
    table = _as_table(ids, "user", "users.csv")
    named = named_columns(table, "user", catalogue and catalogue.dialect.columns.get("user"))
    column = named[0] if named else _only_column(table)
    require(column is not None, f"{table.name} has no column of users among {table.header}")
    codes, values = table.text(column or 0)
    found = distinct_ids(values.take(codes))
    return found.filter(pc.not_equal(found, ""))


def _known(named: Named, name: str, what: str, catalogue: Catalogue) -> np.ndarray:
    if unmatched := named.unmatched(catalogue, name):
        log.warning(f"Left out {len(unmatched):,} unknown {what}, such as {unmatched[0]!r}")
    return named.item < len(catalogue.items)


def listed_items(table: Table, what: str, catalogue: Catalogue) -> np.ndarray:
    """The known items of a list of ids or titles."""
    column = item_column(table, catalogue)
    if column is None and find(table.header or [], "title") is None:
        column = _only_column(table)
    named = named_items(table, column, catalogue)
    return named.item[_known(named, table.name, what, catalogue)]


def read_candidates(ids: Ids, catalogue: Catalogue) -> np.ndarray:
    return listed_items(_as_table(ids, "candidate", "watchlist.csv"), "candidates", catalogue)


def read_pairs(
    source: Source,
    catalogue: Catalogue,
    scale: Scale,
    rated: bool,
    timed: bool,
    weight: Choice = None,
    all_new: bool = False,
) -> tuple[RawRows, Ratings]:
    """A file has to hold a known id, unless `all_new` is allowed; a DataFrame need not."""
    table, dialect = table_of(source, 2 + (rated and scale.rated)), catalogue.dialect
    chosen = dialect.choices(table.header, len(table.columns))
    chosen |= {} if scale.rated else {"rating": False}
    if weight:
        chosen["weight"] = weight
    context = RawRows.context_among(table, catalogue.contexts, dialect.width)
    raw = RawRows(table, rated, timed, chosen, dialect.missing, dialect.levels, context)
    if lacking := [own.name for own, at in zip(catalogue.contexts, context, strict=True) if not at]:
        log.warning(f"{table.name} lacks the context {listed(lacking)}, which counts as not known")
    raw.require_in_order(*catalogue.ids, scale)
    ratings = raw.indexed(*catalogue.ids, catalogue.contexts)
    if len(ratings) and ratings.item.min() == len(catalogue.items):  # they may be titles
        names = raw.coded["item"]
        ratings = replace(ratings, item=names.spread(by_name(names.values, catalogue))[raw.keep])
    if not timed and "time" in raw.columns:
        log.info(f"Left the times in {table.name} unused: this model has no time terms")
    if isinstance(source, str | PathLike):
        require(len(ratings), f"{table.name} holds no {'ratings' if rated else 'pairs'}")
        if not all_new:
            raw.require_a_known_id(ratings, *catalogue.ids)
    return raw, ratings


def read_exclusions(source: Source, catalogue: Catalogue, ids: pa.Array) -> Exclusion:
    """For each of these users, their items in a table of pairs; or all of a table of items."""
    table = table_of(member_of(source, "watched.csv") or source, 1)
    header, column = table.header, item_column(table, catalogue)
    chosen = catalogue.dialect.choices(header, len(table.columns))
    user = chosen.get("user") or find(header or [], "user")
    titled = find(header or [], "title") is not None
    if len(table.columns) == 1 or (user is None and (titled or column is not None)):
        items = listed_items(table, "items to exclude", catalogue)
        return Exclusion(Csr.of(np.zeros_like(items), items, 1), np.zeros(len(ids), int), False)
    if titled and column is None:
        chosen["item"] = (find(header or [], "title") or 0) + 1
    raw = RawRows(table, rated=False, timed=False, chosen=chosen)
    raw.require_in_order(*catalogue.ids, None)
    named = named_items(table, column if titled else raw.columns["item"], catalogue)
    users = raw.coded["user"]
    known = _known(named, table.name, "items to exclude", catalogue)
    pairs = Csr.of(
        users.spread(index_of(users.values, ids))[known], named.item[known], len(ids) + 1
    )
    return Exclusion(pairs.distinct(), np.arange(len(ids)))
