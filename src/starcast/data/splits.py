"""Ways to hold ratings out. Each returns a mask of the held-out rows."""

import numpy as np

from starcast.data.ratings import Ratings
from starcast.errors import require


def at_random(ratings: Ratings, fraction: float, rng: np.random.Generator) -> np.ndarray:
    """A share of every rating value. Rows whose user or item would be unseen stay in."""
    held = np.zeros(len(ratings), dtype=bool)
    if fraction == 0:
        return held
    # Evenly spaced picks from a shuffle that is then sorted by rating are a stratified sample.
    order = rng.permutation(len(ratings))
    span = np.ptp(ratings.rating) or 1
    strata = ((ratings.rating - ratings.rating.min()) / span * 255).astype(np.uint8)
    order = order[np.argsort(strata[order], kind="stable")]
    count = round(fraction * len(ratings))
    held[order[((np.arange(count) + 0.5) * len(ratings) / max(count, 1)).astype(int)]] = True

    seen = np.ones(count, dtype=bool)
    for index in (ratings.user, ratings.item):
        seen &= np.bincount(index[~held], minlength=index.max() + 1)[index[held]] > 0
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
