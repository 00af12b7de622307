"""Ways to hold ratings out. Each returns a mask of the held-out rows."""

import numpy as np

from starcast.data.arrays import gather, tally
from starcast.data.ratings import Ratings
from starcast.errors import require


def at_random(ratings: Ratings, fraction: float, rng: np.random.Generator) -> np.ndarray:
    """A share of every rating value. Rows whose user or item would be unseen stay in."""
    count = round(fraction * len(ratings))
    picks = ((np.arange(count) + 0.5) * len(ratings) / max(count, 1)).astype(int)
    return _of_seen_ids(ratings, _stratified(ratings, rng)[picks])


def folds(ratings: Ratings, count: int, seed: int) -> list[np.ndarray]:
    """Stratified folds. A row that alone shows its user or item is in none of them."""
    order = _stratified(ratings, np.random.default_rng(seed))
    masks = [_of_seen_ids(ratings, order[fold::count]) for fold in range(count)]
    require(all(map(np.any, masks)), f"there are too few ratings for folds={count}")
    return masks


def _stratified(ratings: Ratings, rng: np.random.Generator) -> np.ndarray:
    """A shuffle that is then sorted by rating, so evenly spaced picks are a stratified sample."""
    order = np.arange(len(ratings), dtype=np.int32)
    rng.shuffle(order)
    span = np.ptp(ratings.rating) or 1
    strata = ((ratings.rating - ratings.rating.min()) / span * 255).astype(np.uint8)
    return order[np.argsort(gather(strata, order), kind="stable")]


def _of_seen_ids(ratings: Ratings, rows: np.ndarray) -> np.ndarray:
    held = np.zeros(len(ratings), dtype=bool)
    held[rows] = True
    seen = np.ones(len(rows), dtype=bool)
    for index in (ratings.user, ratings.item):
        seen &= tally(index[~held], int(index.max()) + 1)[index[held]] > 0
    held[held] = seen
    return held


def by_time(ratings: Ratings, fraction: float) -> np.ndarray:
    """The latest share of all ratings. Ratings with equal times stay together."""
    time = _times(ratings, "time")
    return time > np.quantile(time, 1 - fraction, method="lower")


def last_per_user(ratings: Ratings, n: int, rng: np.random.Generator) -> np.ndarray:
    """Each user's last `n` ratings, leaving at least one in. Equal times are shuffled."""
    order = np.lexsort((rng.random(len(ratings)), _times(ratings, "last"), ratings.user))
    counts = np.bincount(ratings.user)
    user = ratings.user[order]
    from_end = np.cumsum(counts)[user] - np.arange(len(ratings))
    held = np.zeros(len(ratings), dtype=bool)
    held[order] = from_end <= np.minimum(n, counts[user] - 1)
    return held


def _times(ratings: Ratings, split: str) -> np.ndarray:
    require(
        ratings.time is not None and np.ptp(ratings.time) > 0,
        f"data.split={split} needs times, but they are missing or all equal; use data.split=random",
    )
    assert ratings.time is not None
    return ratings.time
