"""Sequential effects: each is the mean residual left by those before it. All in float64."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from starcast.data.arrays import gather, tally
from starcast.data.features import ItemFeatures
from starcast.data.ratings import Ratings

DAYS = np.arange(1, 32)


def calendar(time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each time's UTC year, and its day of the month."""
    days = (time // 86_400).astype(np.int32)
    dates = np.arange(days.min(), days.max() + 1).astype("datetime64[D]")
    year = dates.astype("datetime64[Y]").astype(np.int32) + 1970
    day = (dates - dates.astype("datetime64[M]")).astype(np.int32) + 1
    days -= days.min()
    return gather(year, days), gather(day, days)


def loess(x: np.ndarray, y: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Local quadratic regression with span 1: tricube weights that reach the farthest point."""
    if len(x) < 5:  # too few for a curve, since the farthest has no weight
        return np.interp(at, x, y)
    fitted = []
    for point in at.clip(x.min(), x.max()):
        gap = x - point
        root = (1 - np.abs(gap / np.abs(gap).max()) ** 3) ** 1.5
        fitted.append(np.polynomial.polynomial.polyfit(gap, y, 2, w=root)[0])
    return np.array(fitted)


@dataclass(frozen=True)
class Effects:
    """prediction = mean + item[i] + user[u]. The year's and the genres' effects join the item's."""

    mean: float
    item: np.ndarray
    user: np.ndarray

    def predict(self, ratings: Ratings) -> np.ndarray:
        return self.mean + gather(self.item, ratings.item) + gather(self.user, ratings.user)

    def plus(self, by_item: np.ndarray) -> "Effects":
        return Effects(self.mean, self.item + by_item, self.user)


class EffectFitter:
    """Fits effects to one set of ratings."""

    def __init__(self, ratings: Ratings, user_rows: int, items: ItemFeatures) -> None:
        self.ratings, self.features = ratings, items
        self.user_counts = tally(ratings.user, user_rows)
        self.item_counts = tally(ratings.item, len(items.year))
        self.mean = float(ratings.rating.mean(dtype=np.float64))
        self.nothing = Effects(self.mean, np.zeros(len(items.year)), np.zeros(user_rows))

    @cached_property
    def _totals(self) -> tuple[np.ndarray, np.ndarray]:
        """The sums of rating - mean, by user and by item."""
        sides = (self.ratings.user, self.user_counts), (self.ratings.item, self.item_counts)
        users, items = (tally(i, len(n), self.ratings.rating) - self.mean * n for i, n in sides)
        return users, items

    def item_and_user(self, penalty: float) -> Effects:
        """Each effect is a sum of residuals over count + penalty."""
        ratings = self.ratings
        item = _ratio(self._totals[1], self.item_counts + penalty)
        explained = tally(ratings.user, len(self.user_counts), gather(item, ratings.item))
        return Effects(
            self.mean, item, _ratio(self._totals[0] - explained, self.user_counts + penalty)
        )

    def _left_by_item(self, effects: Effects) -> np.ndarray:
        ratings, counts = self.ratings, self.item_counts
        explained = tally(ratings.item, len(counts), gather(effects.user, ratings.user))
        return self._totals[1] - explained - effects.item * counts

    def year(self, effects: Effects) -> np.ndarray:
        """For each item, the mean residual of its release year; 0 if it has none."""
        year, size = self.features.year, len(self.features.years) + 1
        sums = (tally(year, size, v) for v in (self._left_by_item(effects), self.item_counts))
        return np.append(_ratio(*sums)[:-1], 0)[year]

    def genres(self, effects: Effects) -> np.ndarray:
        """Least squares of the residuals on the multi-hot genres, without an intercept."""
        hot = self.features.genres.astype(np.float64)
        return np.linalg.lstsq(
            (hot.T * self.item_counts) @ hot, hot.T @ self._left_by_item(effects)
        )[0]

    def day(self, effects: Effects) -> np.ndarray:
        """For each of `DAYS`, the mean residual of that day of the month, smoothed."""
        assert self.ratings.time is not None
        day = calendar(self.ratings.time)[1] - 1
        counts = tally(day, len(DAYS))
        sums = tally(day, len(DAYS), self.ratings.rating - effects.predict(self.ratings))
        return loess(DAYS[counts > 0], _ratio(sums, counts)[counts > 0], DAYS)


def _ratio(total: np.ndarray, count: np.ndarray) -> np.ndarray:
    return np.divide(total, count, out=np.zeros(len(total)), where=count > 0)
