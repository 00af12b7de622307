"""Indexed ratings."""

from dataclasses import dataclass, replace

import numpy as np

from starcast.data.arrays import packed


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
