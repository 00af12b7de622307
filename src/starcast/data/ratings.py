"""Indexed ratings, and the data set that a run trains on."""

import zlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from starcast.data.arrays import packed
from starcast.data.columns import Dialect
from starcast.data.features import ItemFeatures, UserFeatures
from starcast.data.scale import Scale


@dataclass(frozen=True)
class Ratings:
    """Parallel arrays: int32 indices, float32 ratings and, where known, float64 seconds."""

    user: np.ndarray
    item: np.ndarray
    rating: np.ndarray
    time: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.user)

    def __getitem__(self, rows: np.ndarray | slice) -> "Ratings":
        time = None if self.time is None else self.time[rows]
        return Ratings(self.user[rows], self.item[rows], self.rating[rows], time)

    def __add__(self, other: "Ratings") -> "Ratings":
        """The result has times if the first part has, with NaN where the second has none."""
        if not len(other):
            return self
        if other.time is None and self.time is not None:
            other = replace(other, time=np.full(len(other), np.nan))
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Ratings(*(np.concatenate(pair) for pair in pairs if pair[0] is not None))

    def pairs(self) -> np.ndarray:
        """One int64 for each distinct (user, item)."""
        return packed(self.user, self.item)

    def among(self, other: "Ratings") -> np.ndarray:
        """Which of these pairs are also in `other`."""
        own, theirs = self.pairs(), other.pairs()
        own.sort()
        theirs.sort()
        few, many = sorted((own, theirs), key=len)
        both = few[many[np.searchsorted(many, few).clip(max=len(many) - 1)] == few]
        return self._within(both)

    def latest(self) -> "Ratings":
        """Keep one rating a pair: the latest by time, then the last in the file."""
        pairs = self.pairs()
        pairs.sort()
        repeated = pairs[1:][pairs[1:] == pairs[:-1]]
        if not len(repeated):
            return self
        del pairs
        rows = np.flatnonzero(self._within(repeated))
        pairs = (again := self[rows]).pairs()
        order = np.lexsort((pairs,) if again.time is None else (again.time, pairs))
        keep = np.ones(len(self), dtype=bool)
        keep[rows[order[:-1][np.diff(pairs[order]) == 0]]] = False
        return self[keep]

    def _within(self, pairs: np.ndarray) -> np.ndarray:
        """Which of these pairs are among some sorted ones."""
        found = np.zeros(len(self), dtype=bool)
        for start in range(0, len(self) if len(pairs) else 0, 1 << 20):
            own = self[(part := slice(start, start + (1 << 20)))].pairs()
            found[part] = pairs.take(np.searchsorted(pairs, own), mode="clip") == own
        return found


@dataclass(frozen=True)
class Dataset:
    """Split ratings with their ids and features.

    Index `len(user_ids)` stands for any unknown user, and likewise for items. Features, and
    every table of a model, have a last row for it.
    """

    train: Ratings
    val: Ratings
    test: Ratings
    scale: Scale
    user_ids: pa.Array
    item_ids: pa.Array
    users: UserFeatures
    items: ItemFeatures
    seen: Ratings  # pairs in the input that have no rating
    strangers: pa.Array  # the id in each test row, then each seen row, whose user is unknown
    unrated: int  # rows skipped for having no rating
    repeated: int  # ratings dropped because their pair was rated again
    dialect: Dialect
    notes: tuple[str, ...] = ()

    @property
    def user_rows(self) -> int:
        return len(self.user_ids) + 1

    @property
    def item_rows(self) -> int:
        return len(self.item_ids) + 1

    @cached_property
    def fingerprint(self) -> str:
        """A checksum of all that training reads. Test rows are not part of it."""
        parts = [*vars(self.train).values(), *vars(self.val).values(), self.items.year]
        parts += [self.items.genres, *self.users.blocks]
        total = zlib.crc32(str(self.scale).encode())
        for part in parts:
            if part is not None:
                total = zlib.crc32(np.ascontiguousarray(part).data, total)
        for ids in (self.user_ids, self.item_ids):
            total = zlib.crc32("\n".join(ids.to_pylist()).encode(), total)
        return f"{len(self.train)}-{total:08x}"

    def merged(self) -> "Dataset":
        """With the validation rows moved into training."""
        return replace(self, train=self.train + self.val, val=self.val[:0])

    def summary(self) -> str:
        """What was read, in a few lines."""
        sizes = f"{len(self.train):,} train, {len(self.val):,} val, {len(self.test):,} test"
        ids = f"{len(self.user_ids):,} users, {len(self.item_ids):,} items"
        return "\n".join([*self.notes, f"Ratings: {sizes}; {ids}; scale {self.scale}"])

    def miniature(self, size: int) -> "Dataset":
        """The first training ratings, folded onto a few rows. It has the same kinds of columns."""
        users, items = min(self.user_rows, 400), min(self.item_rows, 400)
        train, features = self.train[:size], self.items
        spread = np.arange(len(train), dtype=np.int32)
        folded = replace(train, user=spread % (users - 1), item=spread * 7 // 11 % (items - 1))
        return replace(
            self,
            train=folded.latest(),
            val=self.val[:0],
            user_ids=self.user_ids[: users - 1],
            item_ids=self.item_ids[: items - 1],
            users=UserFeatures([block[:users] for block in self.users.blocks]),
            items=replace(features, year=features.year[:items], genres=features.genres[:items]),
        )
