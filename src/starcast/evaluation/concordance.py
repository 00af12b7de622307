"""The fraction of concordant pairs."""

import numpy as np

from starcast.threads import parallel_map

PIECE = 1 << 19  # ratings, of whole users, that are sorted at once


def concordant_fraction(
    user: np.ndarray, rating: np.ndarray, prediction: np.ndarray
) -> float | None:
    """Of all pairs of one user's ratings that differ, the share predicted in the right order.

    Equal predictions count half. None if there is no such pair. Takes time n log n.
    """
    groups = -(-len(user) // PIECE)
    group = (user % max(groups, 1)).astype(np.uint16)

    def count(number: int) -> np.ndarray:
        rows = np.flatnonzero(group == number)
        return np.array(pair_counts(user[rows], rating[rows], prediction[rows]))

    right, comparable = sum(parallel_map(count, range(groups)), np.zeros(2))
    return float(right / comparable) if comparable else None


def pair_counts(user: np.ndarray, rating: np.ndarray, prediction: np.ndarray) -> tuple[float, int]:
    """The pairs in the right order, and all that have an order."""
    if len(user) < 2:
        return 0, 0
    level = np.searchsorted(np.unique(rating), rating)
    by_level = np.argsort(level.astype(np.min_scalar_type(level.max())), kind="stable")
    bits = (prediction.astype(np.float32) + 0).view(np.int32).astype(np.int64)
    key = (user.astype(np.int64) << 32) + np.where(bits < 0, bits ^ 0x7FFFFFFF, bits)
    order = by_level[np.argsort(key[by_level], kind="stable")]
    user, level, key = user[order], level[order], key[order]
    tied = _pairs(key) - _pairs(key, level)
    comparable, discordant = _pairs(user), 0

    # In the order of the predictions, a discordant pair is an inversion of the levels. Each one is
    # counted at the highest bit where its levels differ; a stable partition then moves a bit down.
    for bit in reversed(range(int(level.max()).bit_length())):
        high = (level >> bit & 1).astype(bool)
        starts = _starts(user, level >> (bit + 1))
        before = np.cumsum(high) - high
        within = before - np.repeat(before[starts], np.diff(starts, append=len(user)))
        discordant += int(within[~high].sum())
        user, level = (np.concatenate([values[~high], values[high]]) for values in (user, level))
    comparable -= _pairs(user, level)
    return comparable - discordant - tied / 2, comparable


def _starts(*keys: np.ndarray) -> np.ndarray:
    """Where each run of equal keys begins."""
    changed = np.logical_or.reduce([key[1:] != key[:-1] for key in keys])
    return np.flatnonzero(np.append(True, changed))


def _pairs(*keys: np.ndarray) -> int:
    lengths = np.diff(_starts(*keys), append=len(keys[0]))
    return int((lengths * (lengths - 1) // 2).sum())
