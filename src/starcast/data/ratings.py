"""Indexed ratings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from starcast.data.arrays import PIECE, compress, packed
from starcast.threads import spans
from starcast.world import Route, World


@dataclass(frozen=True)
class Ratings:
    """Parallel arrays: int32 indices, float32 ratings and, where known, float64 seconds.

    `context` has a column of indices for each context. A pair may be rated once in each.
    """

    user: np.ndarray
    item: np.ndarray
    rating: np.ndarray
    time: np.ndarray | None = None
    context: np.ndarray | None = None
    weight: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.user)

    def __getitem__(self, rows: np.ndarray | slice) -> "Ratings":
        if isinstance(rows, np.ndarray) and rows.dtype == bool:
            return self.where(rows)
        return self.map(lambda column: column[rows])

    def where(self, mask: np.ndarray, in_place: bool = False) -> "Ratings":
        """`in_place` moves the rows up within these arrays, for a caller that owns them."""
        kept = iter(compress([c for c in vars(self).values() if c is not None], mask, in_place))
        return self.map(lambda _: next(kept))

    def __add__(self, other: "Ratings") -> "Ratings":
        """The result has the columns of the first part, filled in where the second lacks them."""
        if not len(other):
            return self
        for name, blank in {"time": np.nan, "context": 0, "weight": 1}.items():
            own = getattr(self, name)
            if own is not None and getattr(other, name) is None:
                other = replace(
                    other, **{name: np.full((len(other), *own.shape[1:]), blank, own.dtype)}
                )
        return Ratings.joining([self, other])

    @classmethod
    def joining(cls, parts: Sequence["Ratings"]) -> "Ratings":
        """One after the other, with the columns that the first part has."""
        if len(parts) == 1:
            return parts[0]
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(None if own[0] is None else np.concatenate(own) for own in columns))  # type: ignore[arg-type]

    @classmethod
    def empty(cls) -> "Ratings":
        return cls(*(np.zeros(0, kind) for kind in (np.int32, np.int32, np.float32)))

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> "Ratings":
        """With a function of each column in its place."""
        return Ratings(*(None if own is None else function(own) for own in vars(self).values()))  # type: ignore[arg-type]

    def by_user(self, world: World) -> Route:
        """A way to bring each user's ratings together in one process."""
        users = max(world.each(self.user.max(initial=0))) + 1 if world.size > 1 else 0
        return Route(world, np.arange(users) % world.size, self.user)

    def pairs(self) -> np.ndarray:
        """One int64 for each distinct (user, item)."""
        return packed(self.user, self.item)

    def keys(self) -> np.ndarray:
        """Like `pairs`, but a 64-bit hash that tells contexts apart, if there are any."""
        keys = self.pairs()
        for column in () if self.context is None else self.context.T:
            keys = (keys ^ keys >> 29) * 0x2545F4914F6CDD1D + column
        return keys

    def among(self, other: "Ratings") -> np.ndarray:
        """Which of these pairs are also in `other`."""
        found = np.zeros(len(self), dtype=bool)
        if len(self) and len(other) and len(rows := self.suspects(other)):
            theirs, own = np.sort(other.keys()), self[rows].keys()
            found[rows] = theirs.take(np.searchsorted(theirs, own), mode="clip") == own
        return found

    def latest(self) -> "Ratings":
        """Keep one rating a pair."""
        rows = self.suspects(self[:0])
        return self.without(rows[self[rows].superseded()])

    def without(self, rows: np.ndarray, in_place: bool = False) -> "Ratings":
        if not len(rows):
            return self
        keep = np.ones(len(self), dtype=bool)
        keep[rows] = False
        return self.where(keep, in_place)

    def superseded(self, world: World = World()) -> np.ndarray:
        """All but the latest rating of each pair: by time, then by their order."""
        again = self.map(route := self.by_user(world))
        pairs, earlier = again.keys(), np.zeros(len(again), dtype=bool)
        order = np.lexsort((pairs,) if again.time is None else (again.time, pairs))
        earlier[order[:-1][np.diff(pairs[order]) == 0]] = True
        return route.back(earlier)

    def suspects(self, other: "Ratings", world: World = World()) -> np.ndarray:
        """The rows whose pair comes again, here or in `other`, and by chance a few more.

        They are found by sorting 32 bits of each, which takes half the time and memory of keys.
        """
        items = max(world.each(int(max(own.item.max(initial=0) for own in (self, other))))) + 1
        digests = np.empty(len(self) + len(other), np.uint32)
        for own, out in zip((self, other), np.split(digests, [len(self)]), strict=True):
            for part in spans(len(own), PIECE):
                out[part] = own[part]._digests(items)
        if world.size > 1:
            digests = np.append(
                self.by_user(world)(digests[: len(self)].view(np.int32)).view(np.uint32),
                digests[len(self) :],
            )
        digests.sort()
        again = world.joined(digests[1:][digests[1:] == digests[:-1]].view(np.int32))
        del digests
        marked, found = np.zeros(1 << 24, bool), [np.zeros(0, int)]
        marked[again & 0xFFFFFF] = True
        again = np.sort(again.view(np.uint32))
        for part in spans(len(self) if len(again) else 0, PIECE):
            some = self[part]._digests(items)
            rows = np.flatnonzero(marked.take(some & 0xFFFFFF))
            same = again.take(np.searchsorted(again, some[rows]), mode="clip") == some[rows]
            found.append(rows[same] + part.start)
        return np.concatenate(found)

    def _digests(self, items: int) -> np.ndarray:
        if self.context is not None:
            return ((keys := self.keys()) ^ keys >> 32).astype(np.uint32)
        return self.user.astype(np.uint32) * np.uint32(items) + self.item.astype(np.uint32)
