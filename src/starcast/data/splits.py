"""Ways to hold ratings out. Each returns a mask of the held-out rows.

`ratings` is this process's share. The rows that are held out do not depend on how they are shared.
"""

import numpy as np

from starcast.data.arrays import PIECE, gather, packed, tally
from starcast.data.ratings import Ratings
from starcast.data.times import time_range
from starcast.errors import require
from starcast.threads import spans
from starcast.world import World

MANY = 1 << 22  # ratings


def at_random(
    ratings: Ratings, fraction: float, rng: np.random.Generator, world: World = World()
) -> np.ndarray:
    """A share of every rating value. Rows whose user or item would be unseen stay in."""
    total = world.span(len(ratings))[1]
    count, picked = round(fraction * total), np.zeros(0 if world.rank else total, dtype=bool)
    if not world.rank:
        picked[((np.arange(count) + 0.5) * total / max(count, 1)).astype(int)] = True
    return _of_seen_ids(ratings, _dealt(ratings, picked, rng, world), world)


def folds(ratings: Ratings, count: int, seed: int, world: World = World()) -> list[np.ndarray]:
    """Stratified folds. A row that alone shows its user or item is in none of them."""
    total = world.span(len(ratings))[1]
    numbers = np.arange(count, dtype=np.uint8 if count < 256 else np.int32)
    labels = np.tile(numbers, 0 if world.rank else total // count + 1)[:total]
    fold = _dealt(ratings, labels, np.random.default_rng(seed), world)
    masks = [_of_seen_ids(ratings, fold == number, world) for number in numbers]
    filled = np.any(world.each([mask.any() for mask in masks]), 0)
    require(filled.all(), f"there are too few ratings for folds={count}")
    return masks


def _dealt(
    ratings: Ratings, labels: np.ndarray, rng: np.random.Generator, world: World
) -> np.ndarray:
    """Each row's label, if the rows are shuffled, sorted by rating, and given the labels in turn.

    Evenly spaced labels so mark a stratified sample. The first process has them, and deals them.
    """
    low, high = _range(ratings.rating, world)
    strata = np.empty(len(ratings), np.uint8)
    for part in spans(len(strata), PIECE):
        strata[part] = (ratings.rating[part] - low) / (high - low or 1) * 255
    strata = world.at_first(strata)
    order, dealt = np.arange(len(strata), dtype=np.int32), np.empty_like(labels)
    if len(order) < MANY:
        rng.shuffle(order)
        dealt[order[strata[order].argsort(kind="stable")]] = labels
    else:
        from starcast.data import dealing  # Numba takes a while to start

        dealing.shuffle(order, rng)
        sizes = tally(strata, 256)
        dealing.deal(order, strata, sizes.cumsum() - sizes, labels, dealt)
    return world.reshared(dealt, world.each(len(ratings)))


def _range(values: np.ndarray, world: World) -> tuple[np.ndarray, np.ndarray]:
    ends = np.concatenate(
        world.each(values[[values.argmin(), values.argmax()] if len(values) else []])
    )
    return ends.min(), ends.max()


def _of_seen_ids(ratings: Ratings, held: np.ndarray, world: World) -> np.ndarray:
    rows = np.flatnonzero(held)
    for index in (ratings.user, ratings.item):
        size, own = max(world.each(int(index.max(initial=0)))) + 1, index[rows]
        left = world.total(tally(index, size) - tally(own, size))
        held[rows[left[own] == 0]] = False
    return held


def by_time(ratings: Ratings, fraction: float, world: World = World()) -> np.ndarray:
    """The latest share of all ratings. Ratings with equal times stay together."""
    whole, edge = world.at_first(time := _times(ratings, "time", world)), None
    if not world.rank:
        edge = np.quantile(whole, 1 - fraction, method="lower", overwrite_input=whole is not time)
    return time > world.first(edge)


def last_per_user(
    ratings: Ratings, n: int, rng: np.random.Generator, world: World = World()
) -> np.ndarray:
    """Each user's last `n` ratings, leaving at least one in. Equal times are shuffled."""
    (own, total), route = world.span(len(ratings)), ratings.by_user(world)
    rng.bit_generator.advance(own.start)  # type: ignore[attr-defined]
    keys: list[np.ndarray] = [
        route(key)
        for key in (rng.random(len(ratings)), _times(ratings, "last", world), ratings.user)
    ]
    rng.bit_generator.advance(total - own.stop)  # type: ignore[attr-defined]
    counts, held = tally(user := keys[-1], int(user.max(initial=0)) + 1), np.zeros(len(user), bool)
    rows = _near_the_end(user, keys[1], counts, n)
    rows = rows[np.lexsort([key[rows] for key in keys])]
    from_end = tally(user := user[rows], len(counts)).cumsum()[user] - np.arange(len(rows))
    held[rows] = from_end <= np.minimum(n, counts[user] - 1)
    return route.back(held)


def _near_the_end(user: np.ndarray, time: np.ndarray, counts: np.ndarray, n: int) -> np.ndarray:
    """Rows that include each user's last `n`. Times in 31 bits are far quicker to sort."""
    low, high = time_range(time)
    rough = ((time - low) * ((2**31 - 2) / (high - low or 1))).astype(np.int32)
    keys = np.append(packed(user, rough), 1 << 62)
    keys.sort()
    least = keys[counts.cumsum() - np.minimum(counts, n)].astype(np.int32)
    return np.flatnonzero(rough >= gather(least, user))


def _times(ratings: Ratings, split: str, world: World) -> np.ndarray:
    require(
        ratings.time is not None and np.ptp(_range(ratings.time, world)) > 0,
        f"data.split={split} needs times, but they are missing or all equal; use data.split=random",
    )
    assert ratings.time is not None
    return ratings.time
