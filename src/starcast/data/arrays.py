"""NumPy operations on 32-bit indices, a cache-sized piece at a time."""

import numpy as np


def gather(table: np.ndarray, index: np.ndarray) -> np.ndarray:
    """`table[index]` for a vector of numbers, without a 64-bit copy of the indices."""
    if len(index) < 1 << 14:
        return table[index]
    found = np.empty(len(index), table.dtype)
    for start in range(0, len(index), 1 << 14):
        part = slice(start, start + (1 << 14))
        table.take(index[part], out=found[part], mode="wrap")
    return found


def tally(index: np.ndarray, size: int, weights: np.ndarray | None = None) -> np.ndarray:
    """`bincount`, without its 64-bit copies of the whole input."""
    total = np.zeros(size, np.int64 if weights is None else np.float64)
    step = max(1 << 16, 4 * size)
    for start in range(0, len(index), step):
        part = slice(start, start + step)
        total += np.bincount(index[part], None if weights is None else weights[part], size)
    return total


def packed(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    """Two indices as one int64 that sorts by the first, then the second."""
    keys = high.astype(np.int64)
    keys <<= 32
    keys |= low
    return keys
