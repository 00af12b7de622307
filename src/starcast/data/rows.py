"""The rows of a ratings file or a file of pairs, before their ids are indexed."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starcast.data import contexts, roles
from starcast.data.arrays import PIECE, counted, tally
from starcast.data.columns import Choice, Dialect, find, locate, plain
from starcast.data.ratings import Ratings
from starcast.data.scale import Scale
from starcast.data.schema import Feature
from starcast.data.table import Table
from starcast.data.times import describe_times, read_times, time_range
from starcast.data.values import among, index_of, levels_of, read_ratings, to_numbers
from starcast.errors import StarcastError, require
from starcast.threads import parallel_map, spans


class RawRows:
    """A table's users, items, ratings and times, checked row by row.

    `keep` leaves out empty rows and, if ratings are wanted, the `unrated` ones.
    """

    def __init__(
        self,
        table: Table,
        rated: bool,
        timed: bool = True,
        chosen: Mapping[str, Choice] | None = None,
        missing: Sequence[float | str] = (),
        levels: Sequence[str] = (),
        context: Sequence[Choice] = (),
    ) -> None:
        """A `context` that is None is a column that the table lacks."""
        chosen = dict(chosen or {})
        weighed, rated = rated, rated and chosen.get("rating") is not False  # else they are clicks
        required = ("user", "item", "rating")[: 2 + rated]
        roles_of_context = [f"context {n + 1}" for n in range(len(context))]
        chosen |= zip(roles_of_context, context, strict=True)
        if not chosen.get("item") and find(table.header or [], "item") is None:
            roles.require_long(table)
        self.table = table
        self.columns, self.guessed = locate(
            table.name, table.header, len(table.columns), required, chosen
        )
        places = [self.columns.pop(role, None) for role in roles_of_context]
        self.context = [None if n is None else table.text(n) for n in places]
        self.context_columns = [n for n in places if n is not None]
        self.weight = None
        self.levels = list(levels)
        if rated:
            roles.require_fitting(table, self.columns, self.guessed)
            self.levels = self.levels or levels_of(table, self.columns["rating"])
            self.rating = read_ratings(table, self.columns["rating"], missing, self.levels)
        else:
            self.rating = np.ones(len(table), np.float32)
        if weighed and "weight" in self.columns:  # a weight of 0 leaves the row seen, but not rated
            weights = table.coded(self.columns["weight"])
            self.weight = weights.spread(to_numbers(weights.values).astype(np.float32))
            bad = ~((self.weight >= 0) & np.isfinite(self.weight)) & ~np.isnan(self.rating)
            table.refuse(bad, self.columns["weight"], "is not a weight of 0 or more")
            self.rating[self.weight == 0] = np.nan
        sides = parallel_map(table.coded, [self.columns["user"], self.columns["item"]])
        self.coded = {"user": sides[0], "item": sides[1]}
        self.keep, self.unrated = self._kept(rated)
        self.whole = bool(self.keep.all())
        timed = timed and "time" in self.columns
        self.time = read_times(table, self.columns["time"]) if timed else None

    def _kept(self, rated: bool) -> tuple[np.ndarray, np.ndarray]:
        blank = {
            own: pc.equal(own.values, "").to_numpy(zero_copy_only=False)
            for own in self.coded.values()
        }
        if not (any(own.any() for own in blank.values()) or np.isnan(self.rating.max(initial=0))):
            return np.ones(len(self.table), bool), np.zeros(0, int)
        no_user, no_item = (own.spread(texts) for own, texts in blank.items())
        unrated = np.isnan(self.rating)
        empty = no_user & no_item & (unrated | (not rated))
        self.table.refuse(no_user & ~empty, self.columns["user"], "is not a user id")
        self.table.refuse(no_item & ~empty, self.columns["item"], "is not an item id")
        return ~(empty | unrated), np.flatnonzero(unrated & ~empty)

    @cached_property
    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The sorted values of the kept ratings, and how often each occurs."""
        kept = self.rating if self.whole else self.rating[self.keep]
        return counted(
            [np.unique(kept[part], return_counts=True) for part in spans(len(kept) + 1, PIECE)]
        )

    def require_on(self, scale: Scale, advice: str) -> "RawRows":
        if not scale.holds(self.distinct[0]).all():
            problem = f"is off the rating scale, {scale}{advice}"
            self.table.refuse(
                self.keep & ~scale.holds(self.rating), self.columns["rating"], problem
            )
        return self

    def ids(self, role: str) -> pa.Array:
        """The ids of `role` in the kept rows, possibly with repeats."""
        own = self.coded[role]
        if self.whole:
            return own.values
        return own.values.filter(tally(own.codes[self.keep], len(own.values)) > 0)

    def as_given(self, role: str, rows: np.ndarray | None = None) -> pa.Array:
        """The id of `role` in these rows, or in every kept one."""
        own = self.coded[role]
        if rows is not None and not len(rows):
            return own.values[:0]
        return own.values.take(own.codes[self.keep if rows is None else rows])

    def indexed(
        self, user_ids: pa.Array, item_ids: pa.Array, schema: Sequence[Feature] = ()
    ) -> Ratings:
        """The kept rows, with indices into these vocabularies."""
        user, item = (
            own.spread(index_of(own.values, ids))
            for own, ids in zip(self.coded.values(), (user_ids, item_ids), strict=True)
        )
        context = contexts.indexed(schema, self.context, len(user)) if schema else None
        ratings = Ratings(user, item, self.rating, self.time, context, self.weight)
        return ratings if self.whole else ratings[self.keep]

    def unknown(self, role: str, indexed: Ratings, ids: pa.Array) -> pa.Array:
        """The id of `role` in each of the `indexed` rows for which it is none of these."""
        rows = np.flatnonzero(getattr(indexed, role) == len(ids))
        return self.as_given(role, rows if self.whole else np.flatnonzero(self.keep)[rows])

    def seen(self, user_ids: pa.Array, item_ids: pa.Array) -> tuple[Ratings, pa.Array]:
        """The unrated rows whose item is known, and the id in each whose user is not."""
        item = index_of(self.as_given("item", self.unrated), item_ids)
        rows = self.unrated[item < len(item_ids)]
        user = index_of(ids := self.as_given("user", rows), user_ids)
        seen = Ratings(user, item[item < len(item_ids)], self.rating[rows])
        return seen, ids.filter(user == len(user_ids))

    def require_a_known_id(self, indexed: Ratings, users: pa.Array, items: pa.Array) -> None:
        """Refuse rows that share no id with a model, since they are usually the wrong file."""
        if (indexed.user == len(users)).all() and (indexed.item == len(items)).all():
            user, item = (self.as_given(role)[0].as_py() for role in ("user", "item"))
            own = " and ".join(repr(ids[0].as_py()) for ids in (users, items) if len(ids))
            raise StarcastError(
                f"the model knows no id in {self.table.name}, such as user {user!r} and item "
                f"{item!r}; its own look like {own}"
            )

    def require_in_order(self, users: pa.Array, items: pa.Array, scale: Scale | None) -> None:
        """Refuse unnamed columns if the model's ids fit them better in another order."""
        if not {"user", "item"} & self.guessed or not len(self.table):
            return
        table, some = self.table, self.table.part(slice(roles.SAMPLE))

        def known(user: int, item: int) -> float:
            sides = zip(map(some.text, (user, item)), (users, items), strict=True)
            return sum(among(values, ids)[codes].mean() for (codes, values), ids in sides) / 2

        user, item = self.columns["user"], self.columns["item"]
        advice = "add a header that names the user and item columns"
        require(
            known(item, user) < 0.99 or known(user, item) > 0.95 or len(table) < roles.TELLING,
            f"{table.name}: {table.label(user)} seems to hold items, and {table.label(item)} "
            f"users; {advice}",
        )
        if scale and len(table.columns) > 2 and user == 0 and roles.is_row_numbers(table, 0):
            third = to_numbers(some.text(2)[1])
            require(
                known(1, 2) < 0.9 or scale.holds(third).all(),
                f"{table.name}: column 1 seems to hold row numbers; {advice}",
            )

    def dialect(self, missing: Sequence[float | str]) -> Dialect:
        header = self.table.header
        columns = {
            role: header[n] if header else n + 1
            for role, n in self.columns.items()
            if role != "weight"
        }
        return Dialect(columns, len(self.table.columns), list(missing), self.levels)

    def found(self) -> tuple[str, str]:
        """In words: the columns that were read, and those that were not."""
        found = ", ".join(f"{role} = {self.table.label(n)}" for role, n in self.columns.items())
        found += "".join(f", context = {self.table.label(n)}" for n in self.context_columns)
        return found, self.table.unused([*self.columns.values(), *self.context_columns])

    @staticmethod
    def context_among(table: Table, schema: Sequence[Feature], width: int) -> list[Choice]:
        """A model's contexts in a later file: by name, or by place in one of the same `width`."""
        if table.header is not None:
            names = {plain(name) for name in table.header}
            return [own.name if plain(own.name) in names else None for own in schema]
        places = (re.fullmatch(r"column(\d+)", own.name) for own in schema)
        return [int(own[1]) if own and len(table.columns) == width else None for own in places]

    def describe(self) -> str:
        """How the file was read."""
        times = None if self.time is None else time_range(self.time)
        return self.described(self.table.name, self.found(), times, len(self.unrated))

    @staticmethod
    def described(
        name: str, found: tuple[str, str], times: tuple[float, float] | None, unrated: int
    ) -> str:
        span = f"; {describe_times(*times)}" if times else ""
        skipped = f"; skipped {unrated:,} rows with no rating" * bool(unrated)
        return f"Read {name}: {found[0]}{span}{skipped}{found[1]}"
