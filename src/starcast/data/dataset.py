"""The data set that a run trains on."""

import zlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from starcast.data.catalogue import Catalogue
from starcast.data.columns import Dialect
from starcast.data.features import ItemFeatures, UserFeatures
from starcast.data.ratings import Ratings
from starcast.data.scale import Scale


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
    def catalogue(self) -> Catalogue:
        ids = self.user_ids, self.item_ids
        return Catalogue.of(ids, self.train, self.users, self.items, self.dialect)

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
