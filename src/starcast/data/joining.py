"""Joining a table of items, or of users, to the ratings."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starcast.data.columns import find, is_unnamed, listed, plain
from starcast.data.table import Table
from starcast.data.values import among, index_of
from starcast.errors import require


@dataclass(frozen=True)
class Joined:
    """A side table and its column of ids. `note` says how well they match the ratings'."""

    table: Table
    key: int
    note: str

    @property
    def ids(self) -> pa.Array:
        return _ids(self.table, self.key)

    def aligned(self, column: int | None, ids: pa.Array) -> list[str]:
        """A column's text for each row of the model; "" where the table has none."""
        cells = np.full(len(ids) + 1, "", dtype=object)
        if column is not None:
            codes, values = self.table.text(self.key)
            cells[index_of(values, ids)[codes]] = self.table.cells(column)
        return [*cells[:-1], ""]


def _ids(table: Table, column: int) -> pa.Array:
    values = pc.unique(table.text(column)[1])
    return values.filter(pc.not_equal(values, ""))


def named_columns(table: Table, role: str, name: object) -> list[int]:
    """The columns whose name says that they hold ids. `name` is that in the ratings file."""
    header = table.header or []
    own = [n for n, text in enumerate(header) if name and plain(text) == plain(str(name)) != ""]
    return [n for n in (*own, find(header, role), find(header, "id")) if n is not None]


def _key(table: Table, role: str, name: object, rated: pa.Array) -> int:
    """By name if one matches, else the only column whose values tell its rows apart and match."""
    if table.header is None:
        return 0
    if named := named_columns(table, role, name):
        return next((n for n in named if among(rated, _ids(table, n)).any()), named[0])
    columns = {n: _ids(table, n) for n in range(len(table.columns))}
    fitting = [
        n
        for n, ids in columns.items()
        if len(ids) >= 0.9 * np.count_nonzero(table.cells(n))
        and among(rated, ids).sum() * 2 > min(len(ids), len(rated))
        and len(ids) * 2 > len(table)
    ]
    # Row numbers match numeric ids by chance, so they only count if they leave no id out.
    fitting = [n for n in fitting if not is_unnamed(table.header[n])] or [
        n for n in fitting if among(rated, columns[n]).all()
    ]
    found = f"any of {listed([table.header[n] for n in fitting])} could" if fitting else "none can"
    require(
        len(fitting) == 1,
        f"{table.name}: no column is named as the {role} ids, and {found} hold them (they look "
        f"like {rated[0].as_py()!r}); name the right column {role!r}",
    )
    return fitting[0]


def join(table: Table, role: str, name: object, rated: pa.Array, partial: bool) -> Joined:
    """`rated` is the distinct ids in the ratings. A `partial` table may match few of them."""
    key = _key(table, role, name, rated)
    ids = _ids(table, key)
    covered = int(among(rated, ids).sum())
    require(
        covered,
        f"no id in {table.name} (such as {ids[:1].to_pylist()}) is among the rated {role}s "
        f"(such as {rated[:1].to_pylist()})",
    )
    note = (
        f"joined on {table.label(key)}, which has {covered:,} of the {len(rated):,} rated {role}s"
    )
    require(
        partial or 2 * covered >= min(len(ids), len(rated)),
        f"{table.name} was {note}, and its other {len(ids) - covered:,} ids match none. They may "
        "be another site's, equal by chance; if they are right, set data.partial_tables=true",
    )
    if repeated := np.count_nonzero(table.cells(key)) - len(ids):
        note += f"; dropped {repeated:,} earlier rows of ids listed again"
    return Joined(table, key, f"Read {table.name}: {note}")


def keyed(table: Table, role: str, name: object) -> Joined:
    """A table whose ids may all be new, so that only a name can tell their column."""
    keys = named_columns(table, role, name) if table.header else [0]
    require(keys, f"{table.name} has no column of {role} ids; name it {role!r}")
    return Joined(table, keys[0], "")
