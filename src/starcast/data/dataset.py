"""The data set that a run trains on."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa

from starcast.data.arrays import tally
from starcast.data.catalogue import Catalogue
from starcast.data.columns import Dialect
from starcast.data.features import ItemFeatures, UserFeatures
from starcast.data.ratings import Ratings
from starcast.data.scale import Scale
from starcast.data.schema import Feature, Features
from starcast.threads import parallel_map
from starcast.world import Values, World


@dataclass(frozen=True)
class Dataset:
    """Split ratings with their ids and features.

    Index `len(user_ids)` stands for any unknown user, and likewise for items. Features, and
    every table of a model, have a last row for it.

    In a `world` of several processes, `train` is this one's share. All else is the same in each.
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
    world: World = World()
    contexts: Sequence[Feature] = ()
    # The id in each test row whose item is unknown.
    unlisted: pa.Array = field(default_factory=lambda: pa.array([], pa.string()))
    forecasts: list[dict[str, float]] = field(default_factory=list)  # as in the `Ledger`
    derived: dict[str, Any] = field(default_factory=dict, init=False)  # what its fits can share

    def __post_init__(self) -> None:
        if self.world.size > 1:  # now, since later only the first process may ask
            _ = self.span, self.catalogue, self.fingerprint

    @cached_property
    def span(self) -> tuple[slice, int]:
        """Where `train` lies among all the training ratings, and their number."""
        return self.world.span(len(self.train))

    @property
    def train_size(self) -> int:
        return self.span[1]

    def own_rows(self, rows: Values) -> Values:
        """Of these positions among all the training ratings, those in `train`, counted there."""
        own = self.span[0]
        if self.world.size == 1:
            return rows
        return rows[(rows >= own.start) & (rows < own.stop)] - own.start

    def share(self, world: World) -> "Dataset":
        """What a process holds of it."""
        if world == self.world:
            return self
        return replace(self, train=self.train[world.share(len(self.train))], world=world)

    def followed_by(self, more: Ratings) -> Ratings:
        """This process's share, once these rows have been added to the training ratings."""
        last = self.world.rank + 1 == self.world.size
        return (self.train + more[: None if last else 0]).map(self.world.reshared)

    @property
    def user_rows(self) -> int:
        return len(self.user_ids) + 1

    @property
    def item_rows(self) -> int:
        return len(self.item_ids) + 1

    @cached_property
    def catalogue(self) -> Catalogue:
        ids = self.user_ids, self.item_ids
        sides = (self.train.user, self.user_rows), (self.train.item, self.item_rows)
        users, items = map(self.world.total, parallel_map(lambda side: tally(*side), sides))
        return Catalogue.of(
            ids, (users, items), self.users, self.items, self.dialect, self.contexts
        )

    @cached_property
    def fingerprint(self) -> str:
        """A checksum of all that training reads. Test rows are not part of it."""

        def added(total: int, part: np.ndarray | None) -> int:
            return total if part is None else zlib.crc32(np.ascontiguousarray(part).data, total)

        total, world = zlib.crc32(str(self.scale).encode()), self.world
        for column, rank in product(vars(self.train).values(), range(world.size)):
            total = world.each(added(total, column if rank == world.rank else None))[rank]
        for part in [
            *vars(self.val).values(),
            self.items.year,
            self.items.genres,
            *self.users.blocks,
        ]:
            total = added(total, part)
        for ids in (self.user_ids, self.item_ids):
            total = zlib.crc32("\n".join(ids.to_pylist()).encode(), total)
        return f"{self.train_size}-{total:08x}"

    def validated_on(self, val: Ratings) -> "Dataset":
        vars(other := replace(self, val=val))["catalogue"] = self.catalogue  # which is no different
        return other

    def merged(self) -> "Dataset":
        """With the validation rows moved into training."""
        return replace(self, train=self.followed_by(self.val), val=self.val[:0])

    def summary(self) -> str:
        """What was read, in a few lines."""
        sizes = f"{self.train_size:,} train, {len(self.val):,} val, {len(self.test):,} test"
        ids = f"{len(self.user_ids):,} users, {len(self.item_ids):,} items"
        return "\n".join([*self.notes, f"Ratings: {sizes}; {ids}; scale {self.scale}"])

    def miniature(self, size: int) -> "Dataset":
        """The first training ratings, folded onto a few rows. It has the same kinds of columns.

        They are copies, since a solver reorders its ratings while another thread may read these.
        """
        users, items = min(self.user_rows, 400), min(self.item_rows, 400)
        train, features = self.train[:size].map(np.copy), self.items
        spread = np.arange(len(train), dtype=np.int32)
        folded = replace(train, user=spread % (users - 1), item=spread * 7 // 11 % (items - 1))
        return replace(
            self,
            train=folded.latest(),
            val=self.val[:0],
            world=World(),
            user_ids=self.user_ids[: users - 1],
            item_ids=self.item_ids[: items - 1],
            users=UserFeatures([block[:users] for block in self.users.blocks]),
            items=replace(
                features,
                year=features.year[:items],
                genres=features.genres[:items],
                columns=Features(),
            ),
        )
