"""Reading what is handed to a trained model: pairs, and lists of ids."""

from collections.abc import Iterable
from numbers import Number
from os import PathLike
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from starcast.data.features import id_column
from starcast.data.history import Lists
from starcast.data.ratings import Ratings
from starcast.data.reading import Source, table_of
from starcast.data.rows import RawRows
from starcast.data.table import from_frame
from starcast.errors import StarcastError, require
from starcast.inference.catalogue import Catalogue
from starcast.inference.ranking import Exclusion

Id: TypeAlias = str | int
Ids: TypeAlias = Id | Iterable[Id] | pd.DataFrame | PathLike[str]


def read_ids(ids: Ids, role: str) -> pa.Array:
    """One id, several, or the `role` column of a DataFrame or Path: as text, without repeats."""
    if isinstance(ids, str | int):
        return pa.array([str(ids).strip()])
    if isinstance(ids, pd.DataFrame | PathLike):
        table = table_of(ids, 1)
    else:
        listed = [ids] if isinstance(ids, Number) else list(ids)  # type: ignore[arg-type]
        table = from_frame(pd.DataFrame({role: listed}))
    codes, values = table.text(id_column(table, role))
    found = pc.unique(values.take(codes))
    return found.filter(pc.not_equal(found, ""))


def read_pairs(
    source: Source, catalogue: Catalogue, rated: bool, timed: bool
) -> tuple[RawRows, Ratings]:
    """A file has to hold a known id; a DataFrame may be a single cold pair."""
    raw = RawRows(table_of(source, 2 + rated), rated, timed)
    ratings = raw.indexed(*catalogue.ids)
    if isinstance(source, pd.DataFrame):
        return raw, ratings
    require(len(ratings), f"{raw.table.name} holds no {'ratings' if rated else 'pairs'}")
    raw.require_a_known_id(ratings, *catalogue.ids)
    return raw, ratings


def read_exclusions(source: Source, catalogue: Catalogue, ids: pa.Array) -> Exclusion:
    """For each of these users, their items in a table of pairs; or all of a table of items."""
    table = table_of(source, 1)
    if len(table.columns) == 1:
        items = catalogue.find(names := pa.array(table.cells(0), pa.string()))
        if len(items) and (items == len(catalogue.items)).all():
            raise no_item_matches(table.name, names[0].as_py(), catalogue)
        return Exclusion(Lists.of(np.zeros_like(items), items, 1), np.zeros(len(ids), int))
    raw = RawRows(table, rated=False, timed=False)
    pairs = raw.indexed(ids, catalogue.ids[1])
    if len(pairs) and (pairs.item == len(catalogue.items)).all():
        raise no_item_matches(table.name, raw.as_given("item")[0].as_py(), catalogue)
    return Exclusion(Lists.of(pairs.user, pairs.item, len(ids) + 1), np.arange(len(ids)))


def no_item_matches(name: str, example: str, catalogue: Catalogue) -> StarcastError:
    own = catalogue.items.slice(0, 1).to_pylist()[0]
    titled = f", titled {own['title']!r}" * bool(own["title"])
    return StarcastError(
        f"the model knows no item in {name}, such as {example!r}; "
        f"its own look like {own['id']!r}{titled}"
    )
