"""The fraction of concordant pairs: of two ratings by one user, predicted in the right order."""

import numpy as np

from starcast.threads import parallel_map

PIECE = 1 << 18  # ratings, of whole users, that are sorted at once


def concordance(user: np.ndarray, rating: np.ndarray, prediction: np.ndarray) -> np.ndarray:
    """`pair_counts` for any number of ratings."""
    groups = len(user) // PIECE + 1
    group = (user % groups).astype(np.min_scalar_type(groups))

    def count(number: int) -> np.ndarray:
        rows = np.flatnonzero(group == number)
        return np.array(pair_counts(user[rows] // groups, rating[rows], prediction[rows]))

    return sum(parallel_map(count, range(groups)), np.zeros(2))


def pair_counts(user: np.ndarray, rating: np.ndarray, prediction: np.ndarray) -> tuple[float, int]:
    """The pairs in the right order, and all whose ratings differ. Takes time n log n.

    Equal predictions count half.
    """
    if len(user) < 2:
        return 0, 0
    values = np.unique(rating)
    level, width = np.searchsorted(values, rating), (len(values) - 1).bit_length()
    bits = (prediction.astype(np.float32) + 0).view(np.int32)
    key = (user.astype(np.int64) << 32) + (bits ^ (bits >> 31 & 0x7FFFFFFF)) + (1 << 31)
    if int(user.max()).bit_length() + width < 32:
        key = np.sort(key << width | level)
        key, level = key >> width, key & ((1 << width) - 1)
    else:
        order = np.lexsort((level, key))
        key, level = key[order], level[order]
    tied, cell = _pairs(key) - _pairs(key, level), key >> 32 << width | level
    comparable, discordant = _pairs(key >> 32), 0

    # In the order of the predictions, a discordant pair is an inversion of the levels. Each one is
    # counted at the highest bit where its levels differ; a stable partition then moves a bit down.
    for bit in reversed(range(width)):
        high, starts = cell & (1 << bit) > 0, _starts(cell >> (bit + 1))
        low = np.flatnonzero(~high)
        lows = np.add.reduceat(~high, starts, dtype=np.int64)
        discordant += int(low.sum() - (lows * starts + lows * (lows - 1) // 2).sum())
        cell = cell.take(np.concatenate([low, np.flatnonzero(high)]))
    comparable -= _pairs(cell)
    return comparable - discordant - tied / 2, comparable


def _starts(*keys: np.ndarray) -> np.ndarray:
    """Where each run of equal keys begins."""
    changed = np.logical_or.reduce([key[1:] != key[:-1] for key in keys])
    return np.flatnonzero(np.append(True, changed))


def _pairs(*keys: np.ndarray) -> int:
    lengths = np.diff(_starts(*keys), append=len(keys[0]))
    return int((lengths * (lengths - 1) // 2).sum())
