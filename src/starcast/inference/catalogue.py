"""What a model's rows stand for: ids, titles, years and genres."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starcast.data.arrays import gather, tally
from starcast.data.columns import Dialect
from starcast.data.genres import genre_key
from starcast.data.ratings import Dataset, Ratings
from starcast.errors import require
from starcast.inference.titles import Titles


@dataclass(frozen=True)
class Catalogue:
    """`users` has the columns id and ratings (how many were fitted).

    `items` has those, and title, year and genres.
    """

    users: pa.Table
    items: pa.Table
    years: list[int]
    genres: list[str]
    dialect: Dialect

    @classmethod
    def of(cls, dataset: Dataset) -> "Catalogue":
        train, items = dataset.train, dataset.items
        genres = items.genres[:-1]
        names = pa.array(items.genre_names, pa.string()).take(genres.nonzero()[1])
        described = {
            "title": pa.array(items.titles[:-1], pa.string()),
            "year": pa.array([*items.years, None], pa.int32()).take(items.year[:-1]),
            "genres": pa.ListArray.from_arrays(np.append(0, genres.sum(1).cumsum()), names),
        }
        users = counted(dataset.user_ids, train.user)
        table = counted(dataset.item_ids, train.item, **described)
        return cls(users, table, items.years, items.genre_names, dataset.dialect)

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
        return self.row_counts[0][ratings.user], self.row_counts[1][ratings.item]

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


def counted(ids: pa.Array, index: np.ndarray, **more: pa.Array) -> pa.Table:
    """A table of ids, with how often each occurs in `index`."""
    return pa.table({"id": ids, "ratings": tally(index, len(ids)), **more})
