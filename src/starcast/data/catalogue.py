"""What a model's rows stand for: ids, titles, years and genres."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starcast.data.arrays import gather
from starcast.data.columns import Dialect
from starcast.data.features import ItemFeatures, UserFeatures
from starcast.data.genres import genre_key
from starcast.data.ratings import Ratings
from starcast.data.schema import Feature, Features
from starcast.data.titles import Titles
from starcast.errors import require

USERS = pa.schema({"id": pa.string(), "ratings": pa.int64()})
ITEMS = pa.schema(
    [*USERS, ("title", pa.string()), ("year", pa.int32()), ("genres", pa.list_(pa.string()))]
)


@dataclass(frozen=True)
class Catalogue:
    """The tables have the schemas `USERS` and `ITEMS`, where `ratings` is how many were fitted."""

    users: pa.Table
    items: pa.Table
    years: list[int]
    genres: list[str]
    dialect: Dialect
    attributes: Sequence[np.ndarray] = ()  # the blocks of `UserFeatures`
    features: tuple[Features, Features] = (Features(), Features())  # a saved model may lack them
    contexts: Sequence[Feature] = ()

    @classmethod
    def of(
        cls,
        ids: tuple[pa.Array, pa.Array],
        counts: tuple[np.ndarray, np.ndarray],
        users: UserFeatures,
        items: ItemFeatures,
        dialect: Dialect,
        contexts: Sequence[Feature],
    ) -> "Catalogue":
        genres = items.genres[:-1]
        names = pa.array(items.genre_names, pa.string()).take(genres.nonzero()[1])
        described = [
            pa.array(items.titles[: len(genres)], pa.string()),
            pa.array([*items.years, None], pa.int32()).take(items.year[:-1]),
            pa.ListArray.from_arrays(np.append(0, genres.sum(1).cumsum()), names),
        ]
        return cls(
            pa.table([ids[0], counts[0][:-1]], schema=USERS),
            pa.table([ids[1], counts[1][:-1], *described], schema=ITEMS),
            items.years,
            items.genre_names,
            dialect,
            users.blocks,
            (users.columns, items.columns),
            contexts,
        )

    def describe(self) -> dict[str, Any]:
        """What is not in the two tables, as plain data."""
        plain = {"dialect": asdict(self.dialect), "contexts": [*map(asdict, self.contexts)]}
        return {"years": self.years, "genres": self.genres} | plain

    def as_lists(self) -> dict[str, dict[str, list[Any]]]:
        """The two tables as plain data, without the titles."""
        return {
            "users": self.users.to_pydict(),
            "items": self.items.drop_columns("title").to_pydict(),
        }

    @classmethod
    def restore(cls, described: Mapping[str, Any], users: Any, items: Any) -> "Catalogue":
        """From `describe` and the tables, which may be as `as_lists` gives them."""
        if isinstance(items, dict):
            users, items = (
                pa.table(users, USERS),
                pa.table({"title": [""] * len(items["id"])} | items, ITEMS),
            )
        dialect = Dialect(**described.get("dialect", {}))  # format 1 has none
        contexts = [Feature(**own) for own in described.get("contexts", [])]
        return cls(
            users, items, described["years"], described["genres"], dialect, contexts=contexts
        )

    @property
    def genre_names(self) -> pa.Array:
        return pa.array(self.genres, pa.string())

    @cached_property
    def ids(self) -> tuple[pa.Array, pa.Array]:
        return self.users["id"].combine_chunks(), self.items["id"].combine_chunks()

    @cached_property
    def row_counts(self) -> tuple[np.ndarray, np.ndarray]:
        """The fitted ratings of each user row and each item row, the unknown one included."""
        users, items = (np.append(t["ratings"].to_numpy(), 0) for t in (self.users, self.items))
        return users, items

    def counts(self, ratings: Ratings) -> tuple[np.ndarray, np.ndarray]:
        """For each of these rows, the training ratings of its user, and of its item."""
        users, items = (counts.astype(np.int32) for counts in self.row_counts)
        return gather(users, ratings.user), gather(items, ratings.item)

    def unknown(self, ratings: Ratings) -> dict[str, int]:
        """How many of these rows have a user, and an item, with no rating in training."""
        sides = zip(("users", "items"), self.row_counts, (ratings.user, ratings.item), strict=True)
        return {
            f"unknown_{name}": int(np.count_nonzero(gather(counts == 0, index)))
            for name, counts, index in sides
        }

    @cached_property
    def titles(self) -> Titles:
        return Titles(*(self.items[name].to_pylist() for name in ("title", "year", "ratings")))

    @cached_property
    def titled(self) -> bool:
        return bool(pc.any(pc.not_equal(self.items["title"], "")).as_py())

    def having(self, genres: Sequence[str], first: int | None, last: int | None) -> np.ndarray:
        """Which items have any of these genres, and a year in this range. None is no limit."""
        chosen = np.ones(len(self.items), dtype=bool)
        if genres:
            known = {genre_key(name) for name in self.genres}
            for name in genres:
                listed = ", ".join(self.genres) or "none"
                require(genre_key(name) in known, f"no genre {name!r}; the model has {listed}")
            wanted = [g for g in self.genres if genre_key(g) in map(genre_key, genres)]
            column = self.items["genres"].combine_chunks()
            hits = pc.is_in(pc.list_flatten(column), pa.array(wanted))
            chosen[:] = False
            chosen[pc.list_parent_indices(column).filter(hits).to_numpy()] = True
        if first is not None or last is not None:
            require(self.years, "the model's items have no years; train with data.items")
            year = self.items["year"].to_numpy()
            chosen &= (year >= (first or 0)) & (year <= (np.inf if last is None else last))
        return chosen
