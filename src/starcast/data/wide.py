"""A matrix of ratings, with a row for each user and a column for each item."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from starcast.data.columns import find
from starcast.data.table import Table
from starcast.data.values import read_ratings
from starcast.errors import require


def labelled(source: Any) -> Any:
    """An array or a DataFrame with its users in a first column, as a file has them."""
    if not isinstance(source, np.ndarray | pd.DataFrame):
        return source
    frame = pd.DataFrame(source).rename(columns=str)
    listed = frame.index.name is None and find(list(frame.columns[:1]), "user") is not None
    return frame if listed else frame.rename_axis("user").reset_index()


def melted(table: Table, missing: Sequence[float | str], levels: Sequence[str]) -> Table:
    """One rating a row. A cell without one says nothing, not even that the item was seen."""
    header = table.header
    if header is None:  # numbers as the items' ids
        header = [table.part(slice(1)).cells(n)[0] for n in range(len(table.columns))]
        line = table.first_line and table.first_line + 1
        table = replace(
            table, columns=[own[1:] for own in table.columns], header=header, first_line=line
        )
    key = find(header, "user") or 0
    items = {n: name for n, name in enumerate(header) if n != key and (name or any(table.cells(n)))}
    require(items, f"{table.name} has no column of ratings")
    for name, count in Counter(items.values()).items():
        problem = f"{name!r} {count} times" if name else "a column without a name"
        require(
            name and count == 1,
            f"{table.name}: the first row must name each item once, but has {problem}",
        )
    (codes, users), parts = table.text(key), []
    nameless = np.array([not user for user in users.to_pylist()], bool)[codes]
    for n, item in items.items():
        rows = np.flatnonzero(rated := ~np.isnan(read_ratings(table, n, missing, levels)))
        table.refuse(rated & nameless, key, "is not a user id")
        cells, values = table.text(n)
        parts.append(
            (users.take(codes[rows]), pa.repeat(item, len(rows)), values.take(cells[rows]))
        )
    columns = [pa.chunked_array(own, pa.string()) for own in zip(*parts, strict=True)]
    return Table(f"{table.name}, as one rating a row", columns, ["user", "item", "rating"])
