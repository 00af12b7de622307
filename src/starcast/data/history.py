"""Who rated what, without the ratings."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starcast.data.arrays import packed, sorted_by, tally
from starcast.data.dataset import Dataset
from starcast.data.ratings import Ratings
from starcast.data.values import index_of
from starcast.threads import parallel_map, spans
from starcast.world import Route, owners_by_count


@dataclass(frozen=True)
class Csr:
    """A 0/1 matrix in compressed sparse rows. Row r has the sorted columns:

    `members[starts[r] : starts[r + 1]]`.
    """

    starts: np.ndarray
    members: np.ndarray

    @classmethod
    def of(cls, row: np.ndarray, member: np.ndarray, rows: int) -> "Csr":
        starts = np.append(0, tally(row, rows).cumsum())
        return cls(starts, sorted_by(row, member, starts))

    @classmethod
    def empty(cls, rows: int) -> "Csr":
        return cls(np.zeros(rows + 1, np.int64), np.zeros(0, np.int32))

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.starts)

    def part(self, rows: slice) -> "Csr":
        """These consecutive rows, without a copy of their members."""
        starts = self.starts[rows.start : rows.stop + 1]
        return Csr(starts - starts[0], self.members[starts[0] : starts[-1]])

    def pieces(self, size: int) -> list[slice]:
        """Runs of whole rows, with about so many members each."""
        cuts = np.unique(np.searchsorted(self.starts, np.arange(size, len(self.members), size)))
        edges = [0, *cuts[cuts < len(self.starts) - 1], len(self.starts) - 1]
        return [slice(*own) for own in pairwise(edges)]

    def owners(self) -> np.ndarray:
        """The row of each member."""
        return np.repeat(np.arange(len(self.starts) - 1, dtype=np.int32), self.counts)

    def distinct(self) -> "Csr":
        """Without repeats."""
        first = np.diff(packed(self.owners(), self.members), prepend=-1) != 0
        return Csr(np.append(0, first.cumsum())[self.starts], self.members[first])

    def __or__(self, other: "Csr") -> "Csr":
        """Each row's union."""
        owners, members = np.append(self.owners(), other.owners()), [self.members, other.members]
        return Csr.of(owners, np.concatenate(members), len(self.counts)).distinct()

    def hold(self, row: np.ndarray, member: np.ndarray) -> np.ndarray:
        """Which of these pairs are in the lists."""
        members, found = self.members, np.zeros(len(row), bool)

        def bisect(part: slice) -> None:
            at, stop = self.starts[row[part]], self.starts[row[part] + 1]
            left, wanted = stop - at, member[part]
            for _ in range(int(left.max() - 1).bit_length()):
                left -= (half := left >> 1)
                at += half * (members.take(at + half, mode="clip") <= wanted)
            found[part] = (members.take(at, mode="clip") == wanted) & (at < stop)

        parallel_map(bisect, spans(len(row) if len(members) else 0, 1 << 14))
        return found

    def __getitem__(self, rows: np.ndarray) -> "Csr":
        first = self.starts[rows]
        counts = self.starts[rows + 1] - first
        starts = np.append(0, counts.cumsum())
        positions = np.repeat(first - starts[:-1], counts) + np.arange(starts[-1])
        return Csr(starts, self.members[positions])


@dataclass(frozen=True)
class History:
    """The items that each user rated: those a model was `fitted` on, and the `held_out` rest.

    The latter include what a user has seen without rating it.

    The rows are the model's users, then an empty one for unknown ids, then the `strangers`: the
    ids of users who have no rating outside a test file.
    """

    fitted: Csr
    held_out: Csr
    strangers: pa.Array
    keys: np.ndarray | None = None  # of the fitted ratings, where they have contexts

    @classmethod
    def of(cls, dataset: Dataset) -> "History":
        """Among several processes, only the first gets the items."""
        strangers, world = pc.unique(dataset.strangers), dataset.world
        starts = np.pad(dataset.catalogue.row_counts[0], (1, len(strangers))).cumsum()
        route = Route(world, owners := owners_by_count(np.diff(starts), world), dataset.train.user)
        own = np.append(0, (np.diff(starts) * (owners == world.rank)).cumsum())
        members = sorted_by(route(dataset.train.user), route(dataset.train.item), own)
        del route
        fitted = Csr(starts, world.at_first(members))
        del members
        keys = np.sort(world.at_first(dataset.train.keys())) if dataset.contexts else None
        if world.rank:
            return cls(fitted, Csr.empty(len(starts) - 1), strangers)
        held = dataset.val, dataset.test, dataset.seen
        user, item = (np.concatenate([getattr(own, n) for own in held]) for n in ("user", "item"))
        user[user == len(dataset.user_ids)] = dataset.user_rows + index_of(
            dataset.strangers, strangers
        )
        return cls(fitted, Csr.of(user, item, len(starts) - 1), strangers, keys)

    def holds(self, ratings: Ratings) -> np.ndarray:
        """Which of these ratings the model was fitted on."""
        if self.keys is None:
            return self.fitted.hold(ratings.user, ratings.item)
        return np.isin(ratings.keys(), self.keys)

    def rows(self, ids: pa.Array, user: np.ndarray) -> np.ndarray:
        """The rows of users with these ids, and these indices in the model."""
        if not len(self.strangers):
            return user
        stranger, count = index_of(ids, self.strangers), len(self.strangers)
        return np.where(stranger < count, len(self.fitted.starts) - 1 - count + stranger, user)
