"""Dealing labels to shuffled rows, in Numba: for many rows, NumPy's shuffle is most of a run.

It makes the draws and the swaps that `Generator.shuffle` makes, so a seed gives the same split.
"""

import numpy as np

from starcast.compiling import compiled

DRAWS = 1 << 14


def shuffle(order: np.ndarray, rng: np.random.Generator) -> None:
    last = len(order) - 1
    while last > 0:  # every swap takes at least one draw, so none is left over
        last = _swap(order, last, rng.integers(1 << 32, size=min(last, DRAWS), dtype=np.uint32))


@compiled()
def _swap(order: np.ndarray, last: int, draws: np.ndarray) -> int:
    """Two loops without a hard branch, so that the swaps wait for memory side by side."""
    count, mask = 0, 0xFFFFFFFF
    for draw in draws:
        while last - count <= mask >> 1:
            mask >>= 1
        draws[count] = draw & mask
        count += (draw & mask) <= last - count
    for n in range(count):
        order[last - n], order[draws[n]] = order[draws[n]], order[last - n]
    return last - count


@compiled()
def deal(
    order: np.ndarray, strata: np.ndarray, place: np.ndarray, labels: np.ndarray, dealt: np.ndarray
) -> None:
    """In this order, give each row the label at the `place` of its stratum, and move that on."""
    for start in range(0, len(order), DRAWS):
        rows = order[start : start + DRAWS]
        for n, stratum in enumerate(strata[rows]):
            dealt[rows[n]] = labels[place[stratum]]
            place[stratum] += 1
