"""Indexed ratings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from starcast.data.arrays import packed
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
        return self.map(lambda column: column[rows])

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
        if not (len(self) and len(other)):
            return np.zeros(len(self), dtype=bool)
        own, theirs = self.keys(), other.keys()
        own.sort()
        theirs.sort()
        few, many = sorted((own, theirs), key=len)
        both = few[many[np.searchsorted(many, few).clip(max=len(many) - 1)] == few]
        return self._within(both)

    def latest(self, world: World = World()) -> "Ratings":
        """Keep one rating a pair: the latest by time, then the last in the file."""
        pairs = self.by_user(world)(self.keys())
        pairs.sort()
        repeated = world.joined(pairs[1:][pairs[1:] == pairs[:-1]])
        if not len(repeated):
            return self
        del pairs
        rows = np.flatnonzero(self._within(np.sort(repeated)))
        route = self[rows].by_user(world)
        pairs = (again := self[rows].map(route)).keys()
        order = np.lexsort((pairs,) if again.time is None else (again.time, pairs))
        earlier, keep = np.zeros(len(again), dtype=bool), np.ones(len(self), dtype=bool)
        earlier[order[:-1][np.diff(pairs[order]) == 0]] = True
        keep[rows[route.back(earlier)]] = False
        return self[keep]

    def _within(self, pairs: np.ndarray) -> np.ndarray:
        """Which of these pairs are among some sorted ones."""
        found = np.zeros(len(self), dtype=bool)
        for start in range(0, len(self) if len(pairs) else 0, 1 << 20):
            own = self[(part := slice(start, start + (1 << 20)))].keys()
            found[part] = pairs.take(np.searchsorted(pairs, own), mode="clip") == own
        return found
