"""The neighbour hybrid's regressors, for one side. It is written for users; items mirror it.

Nothing of size users by users is stored. One user's sums over the items shared with every other
user are made once, used for all that user's pairs, and cleared.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from starcast.compiling import compiled

# No fastmath: equal sums must give equal similarities, or ties would break differently.
kernel = compiled()
inlined = njit(forceinline=True, error_model="numpy")

OFFSET_RATINGS = 5.0  # imagined at zero, in a pair's offset
TIE_BREAK = 2.0**-40  # for each shared rating


class Rated(NamedTuple):
    """Each row's ratings: `other[starts[row] : starts[row + 1]]`, sorted, with their levels."""

    starts: np.ndarray
    other: np.ndarray
    level: np.ndarray


@inlined
def _ones(word: np.uint64) -> int:
    count = 0
    while word:
        word &= word - np.uint64(1)
        count += 1
    return count


@inlined
def _offer(keys: np.ndarray, kept: np.ndarray, key: float, similarity: float, at: int) -> None:
    """Insert into a list that is sorted by falling key. Among equals the earlier stays ahead."""
    place = len(keys) - 1
    while place and keys[place - 1] < key:
        keys[place], kept[place, 0], kept[place, 1] = (
            keys[place - 1],
            kept[place - 1, 0],
            kept[place - 1, 1],
        )
        place -= 1
    keys[place], kept[place, 0], kept[place, 1] = key, similarity, at


@inlined
def _add_shared(sums: np.ndarray, users: Rated, items: Rated, user: int) -> None:
    """sums[v] = the sums of 1, x, y, xx, yy and xy over the items that user and v both rated."""
    for own in range(users.starts[user], users.starts[user + 1]):
        item, x = users.other[own], np.float64(users.level[own])
        for at in range(items.starts[item], items.starts[item + 1]):
            v, y = items.other[at], np.float64(items.level[at])
            sums[v, 0] += 1
            sums[v, 1] += x
            sums[v, 2] += y
            sums[v, 3] += x * x
            sums[v, 4] += y * y
            sums[v, 5] += x * y


@inlined
def _clear(sums: np.ndarray, users: Rated, items: Rated, user: int) -> None:
    own, work = users.other[users.starts[user] : users.starts[user + 1]], 0
    for item in own:
        work += items.starts[item + 1] - items.starts[item]
    if work > len(sums) // 4:
        sums[:] = 0
        return
    for item in own:
        for at in range(items.starts[item], items.starts[item + 1]):
            sums[items.other[at]] = 0


@inlined
def _pearson(sums: np.ndarray, v: int, x: float, y: float, inside: float) -> float:
    """With the pair (x, y) taken out if it is `inside`. An undefined correlation is 0."""
    n, y = sums[v, 0] - inside, y * inside
    sx, sy = sums[v, 1] - x, sums[v, 2] - y
    spread = (n * (sums[v, 3] - x * x) - sx * sx) * (n * (sums[v, 4] - y * y) - sy * sy)
    return (n * (sums[v, 5] - x * y) - sx * sy) / np.sqrt(spread) if spread > 0 else 0.0


@kernel
def regressors(
    users: Rated,
    items: Rated,
    means: np.ndarray,
    content: np.ndarray,
    shrinkage: float,
    centred: bool,
    middle: float,
    user: np.ndarray,
    item: np.ndarray,
    pairs: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill the rows `pairs`, sorted by user, of `out`: k by Jaccard, k by Pearson, then an offset.

    Jaccard is on the bits of `content` if it has any columns, else on the sets of rated items.
    A pair's own rating, if there is one, is taken out of everything.
    """
    k, current = out.shape[1] // 2, -1
    sums, keys, kept = np.zeros((len(means), 8)), np.empty((2, k)), np.empty((2, k, 2))
    for pair in pairs:
        u, first, last = user[pair], items.starts[item[pair]], items.starts[item[pair] + 1]
        if u != current:
            if current >= 0:
                _clear(sums, users, items, current)
            _add_shared(sums, users, items, u)
            current = u
        own = first + np.searchsorted(items.other[first:last], u)
        inside = 1.0 if own < last and items.other[own] == u else 0.0
        x = items.level[own] * inside if inside else 0.0
        size = users.starts[u + 1] - users.starts[u] - inside

        keys[:] = -np.inf
        total = deviations = 0.0
        for at in range(first, last):
            v, y = items.other[at], np.float64(items.level[at])
            if v == u:
                continue
            total, deviations, shared = total + y, deviations + y - means[v], sums[v, 0] - inside
            both, either = shared, size + users.starts[v + 1] - users.starts[v] - shared
            if content.shape[1]:
                both = either = 0.0
                for word in range(content.shape[1]):
                    both += _ones(content[u, word] & content[v, word])
                    either += _ones(content[u, word] | content[v, word])
            jaccard = both / max(either, 1.0)
            pearson = _pearson(sums, v, x, y, inside) * shared / max(shared + shrinkage, 1.0)
            tie = shared * TIE_BREAK
            if jaccard + tie > keys[0, k - 1]:
                _offer(keys[0], kept[0], jaccard + tie, jaccard, at)
            if pearson + tie > keys[1, k - 1]:
                _offer(keys[1], kept[1], pearson + tie, pearson, at)

        raters = last - first - inside
        offset = deviations / (raters + OFFSET_RATINGS)
        usual = (np.rint(means[u] * (size + inside)) - x) / size if size else middle
        out[pair, : 2 * k] = 0.0 if centred else total / raters if raters else usual
        for block in range(2):
            for place in range(k):
                if keys[block, place] == -np.inf:
                    break
                at = int(kept[block, place, 1])
                value = np.float64(items.level[at])
                if centred:
                    value = (value - means[items.other[at]] - offset) * max(
                        kept[block, place, 0], 0
                    )
                out[pair, block * k + place] = value
        if centred:
            out[pair, 2 * k] = offset
