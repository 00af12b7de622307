"""The rows of a ratings file or a file of pairs, before their ids are indexed."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starcast.data.arrays import gather
from starcast.data.columns import locate
from starcast.data.ratings import Ratings
from starcast.data.scale import Scale
from starcast.data.table import Table
from starcast.data.values import index_of, read_ratings, read_times
from starcast.errors import StarcastError


class RawRows:
    """A table's users, items, ratings and times, checked row by row.

    `keep` leaves out empty rows and, if ratings are wanted, rows that have none.
    """

    def __init__(
        self, table: Table, rated: bool, timed: bool = True, chosen: Mapping[str, Any] | None = None
    ) -> None:
        required = ("user", "item", "rating")[: 2 + rated]
        self.table = table
        self.columns = locate(table.name, table.header, len(table.columns), required, chosen or {})
        self.text = {role: table.text(self.columns[role]) for role in ("user", "item")}
        self.rating = np.zeros(len(table), np.float32)
        if rated:
            self.rating = read_ratings(table, self.columns["rating"])

        no_user, no_item = (self._blank(role) for role in self.text)
        unrated = np.isnan(self.rating)
        empty = no_user & no_item & (unrated | (not rated))
        table.refuse(no_user & ~empty, self.columns["user"], "is not a user id")
        table.refuse(no_item & ~empty, self.columns["item"], "is not an item id")
        self.keep = ~(empty | unrated)
        self.unrated = int(np.count_nonzero(unrated & ~empty))
        timed = timed and "time" in self.columns
        self.time = read_times(table, self.columns["time"]) if timed else None

    def _blank(self, role: str) -> np.ndarray:
        codes, values = self.text[role]
        blank = pc.equal(values, "").to_numpy(zero_copy_only=False)
        return blank[codes] if blank.any() else np.zeros(len(codes), dtype=bool)

    @cached_property
    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The sorted values of the kept ratings, and how often each occurs."""
        kept = self.rating if self.keep.all() else self.rating[self.keep]
        return np.unique(kept, return_counts=True)

    def require_on(self, scale: Scale, advice: str) -> "RawRows":
        if not scale.holds(self.distinct[0]).all():
            problem = f"is off the rating scale, {scale}{advice}"
            self.table.refuse(
                self.keep & ~scale.holds(self.rating), self.columns["rating"], problem
            )
        return self

    def ids(self, role: str) -> pa.Array:
        """The ids of `role` in the kept rows, possibly with repeats."""
        codes, values = self.text[role]
        return values if self.keep.all() else values.take(np.unique(codes[self.keep]))

    def as_given(self, role: str) -> pa.Array:
        """The id of `role` in every kept row."""
        codes, values = self.text[role]
        return values.take(codes[self.keep])

    def indexed(self, user_ids: pa.Array, item_ids: pa.Array) -> Ratings:
        """The kept rows, with indices into these vocabularies."""
        user, item = (
            gather(index_of(values, ids), codes)
            for (codes, values), ids in zip(self.text.values(), (user_ids, item_ids), strict=True)
        )
        ratings = Ratings(user, item, self.rating, self.time)
        return ratings if self.keep.all() else ratings[self.keep]

    def require_a_known_id(self, indexed: Ratings, users: pa.Array, items: pa.Array) -> None:
        """Refuse rows that share no id with a model, since they are usually the wrong file."""
        if (indexed.user == len(users)).all() and (indexed.item == len(items)).all():
            user, item = (self.as_given(role)[0].as_py() for role in ("user", "item"))
            raise StarcastError(
                f"the model knows no id in {self.table.name}, such as user {user!r} and item "
                f"{item!r}; its own look like {users[0].as_py()!r} and {items[0].as_py()!r}"
            )

    def describe(self) -> str:
        """How the file was read."""
        header = self.table.header
        roles = ", ".join(
            f"{role} = {repr(header[column]) if header else f'column {column + 1}'}"
            for role, column in self.columns.items()
        )
        skipped = f"; skipped {self.unrated:,} rows with no rating" if self.unrated else ""
        return f"Read {self.table.name}: {roles}{skipped}"
