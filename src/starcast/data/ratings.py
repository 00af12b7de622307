"""Indexed ratings, and the data set that a run trains on."""

import zlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from starcast.data.features import ItemFeatures, UserFeatures
from starcast.data.scale import Scale


def gather(table: np.ndarray, index: np.ndarray) -> np.ndarray:
    """`table[index]` for a vector of numbers, without a 64-bit copy of the indices."""
    if len(index) < 1 << 14:
        return table[index]
    found = np.empty(len(index), table.dtype)
    for start in range(0, len(index), 1 << 14):
        part = slice(start, start + (1 << 14))
        table.take(index[part], out=found[part], mode="wrap")
    return found


def tally(index: np.ndarray, size: int, weights: np.ndarray | None = None) -> np.ndarray:
    """`bincount`, without its 64-bit copies of the whole input."""
    total, step = (
        np.zeros(size, np.int64 if weights is None else np.float64),
        max(1 << 16, 4 * size),
    )
    for start in range(0, len(index), step):
        part = slice(start, start + step)
        total += np.bincount(index[part], None if weights is None else weights[part], size)
    return total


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
        if not len(other):
            return self
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        user, item, rating, *time = (
            np.concatenate(pair) for pair in pairs if pair[0] is not None and pair[1] is not None
        )
        return Ratings(user, item, rating, *time)

    def pairs(self) -> np.ndarray:
        """One int64 for each distinct (user, item)."""
        return self.user.astype(np.int64) << 32 | self.item

    def among(self, other: "Ratings") -> np.ndarray:
        """Which of these pairs are also in `other`."""
        own, theirs = self.pairs(), other.pairs()
        own.sort()
        theirs.sort()
        few, many = sorted((own, theirs), key=len)
        both = few[many[np.searchsorted(many, few).clip(max=len(many) - 1)] == few]
        return np.isin(self.pairs(), both) if len(both) else np.zeros(len(self), dtype=bool)

    def latest(self) -> "Ratings":
        """Keep one rating a pair: the latest by time, then the last in the file."""
        if np.diff(np.sort(self.pairs())).all():
            return self
        pairs = self.pairs()
        order = np.lexsort((pairs,) if self.time is None else (self.time, pairs))
        return self[np.sort(order[np.append(np.diff(pairs[order]) != 0, True)])]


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
    strangers: pa.Array  # the id in each test row whose user is unknown
    unrated: int  # rows skipped for having no rating
    repeated: int  # ratings dropped because their pair was rated again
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
        return replace(
            self,
            train=replace(train, user=spread % (users - 1), item=spread * 7 // 11 % (items - 1)),
            user_ids=self.user_ids[: users - 1],
            item_ids=self.item_ids[: items - 1],
            users=UserFeatures([block[:users] for block in self.users.blocks]),
            items=replace(features, year=features.year[:items], genres=features.genres[:items]),
        )
