"""The neighbour hybrid's regressors, for one side. It is written for users; items mirror it.

Nothing of size users by users is stored. One user's sums over the items shared with every other
user are made once, used for all that user's pairs, and cleared. They give each other user a bound
on each similarity, so that most of an item's raters are passed over with two comparisons.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from starcast.compiling import compiled
from starcast.kernels.simd import KEY_LANES, admit

# No fastmath: equal sums must give equal similarities, or ties would break differently.
kernel = compiled()
inlined = njit(forceinline=True, error_model="numpy")

U = np.uint64
OFFSET_RATINGS = 5.0  # imagined at zero, in a pair's offset
# From the highest bits down, a neighbour's key is: 1 + similarity, shared ratings, and earliness.
UNIT, SHARED_BITS, PLACE_BITS = 1 << 28, 13, 20
LOW_BITS, LAST_PLACE = SHARED_BITS + PLACE_BITS, (1 << PLACE_BITS) - 1
COUNT, X, Y, XX, YY, XY = range(6)


class Rated(NamedTuple):
    """Each row's ratings: `other[starts[row] : starts[row + 1]]`, sorted, with their levels.

    `totals` is each row's sum of levels, and of the mean levels of its `other` rows.
    """

    starts: np.ndarray
    other: np.ndarray
    level: np.ndarray
    means: np.ndarray
    totals: np.ndarray
    content: np.ndarray  # bits. Jaccard is on these if there are any, else on the rated items


@inlined
def _run(rated: Rated, row: int) -> range:
    return range(U(rated.starts[row]), U(rated.starts[row + 1]))


@inlined
def _count(rated: Rated, row: int) -> int:
    return rated.starts[row + 1] - rated.starts[row]


@inlined
def _ones(word: np.uint64) -> int:
    count = 0
    while word:
        word &= word - U(1)
        count += 1
    return count


@inlined
def _add_shared(pairs: np.ndarray, users: Rated, items: Rated, user: int, sign: int) -> None:
    """The six sums over the items that the user and each other one rated, two in a 64-bit word."""
    for own in _run(users, user):
        x = np.int64(users.level[own])
        first, second, third = sign * (1 + (x << 32)), sign * (x * x << 32), sign * (x << 32)
        for at in _run(items, users.other[own]):
            v, y = np.uint32(items.other[at]), np.int64(items.level[at])
            pairs[v, 0] += first
            pairs[v, 1] += second + sign * y
            pairs[v, 2] += (third + sign * y) * y


@inlined
def _moments(sums: np.ndarray, v: int, x: float, y: float, inside: float) -> tuple[float, ...]:
    """n, and n squared times the covariance and the variances; less (x, y) if it is `inside`."""
    n, y = sums[v, COUNT] - inside, y * inside
    sx, sy = sums[v, X] - x, sums[v, Y] - y
    across, up = n * (sums[v, XX] - x * x) - sx * sx, n * (sums[v, YY] - y * y) - sy * sy
    return n, n * (sums[v, XY] - x * y) - sx * sy, across, up


@inlined
def _key(similarity: float, shared: float) -> int:
    """As if it came first in the list."""
    tie = min(int(shared), (1 << SHARED_BITS) - 1) << PLACE_BITS | LAST_PLACE
    return int((similarity + 1) * UNIT + 0.5) << LOW_BITS | tie


@inlined
def _pearson(sums: np.ndarray, v: int, y: float, own: tuple[float, float, float]) -> int:
    """An undefined correlation is 0."""
    x, inside, shrinkage = own
    n, together, across, up = _moments(sums, v, x, y, inside)
    plain = together / np.sqrt(across * up) if across * up > 0 else 0.0
    return _key(plain * n / max(n + shrinkage, 1.0), n)


@inlined
def _bound(
    bounds: np.ndarray,
    sums: np.ndarray,
    users: Rated,
    u: int,
    v: int,
    inside: float,
    shrinkage: float,
    highest: float,
) -> None:
    """The Jaccard, and the most that the Pearson can be, whichever rating is taken out."""
    n, together, across, up = _moments(sums, v, 0.0, 0.0, 0.0)
    shared = n - inside
    both, either = shared, _count(users, u) - inside + _count(users, v) - shared
    if users.content.shape[1]:
        both = either = 0.0
        for word in range(users.content.shape[1]):
            both += _ones(users.content[u, word] & users.content[v, word])
            either += _ones(users.content[u, word] | users.content[v, word])
    bounds[v, 0] = _key(both / max(either, 1.0), shared)

    # Taking (x, y) out lowers `together` by (n x - sum x)(n y - sum y) / (n - 1), up to a factor.
    sx, sy, part = np.float64(sums[v, X]), np.float64(sums[v, Y]), inside / max(shared, 1.0)
    together += part * max(sx * (n * highest - sy), sy * (n * highest - sx))
    across -= part * max(sx, n * highest - sx) ** 2
    up -= part * max(sy, n * highest - sy) ** 2
    most = min(max(together, 0.0) / np.sqrt(across * up), 1.0) if min(across, up) > 0 else 1.0
    bounds[v, 1] = _key(most * shared / max(shared + shrinkage, 1.0) + inside / UNIT, shared)


@inlined
def _nearest(
    keys: np.ndarray,
    k: int,
    found: np.ndarray,
    bounds: np.ndarray,
    sums: np.ndarray,
    raters: np.ndarray,
    levels: np.ndarray,
    own: tuple[float, float, float],
) -> None:
    """Put the k highest keys of each block first in `keys`, rising. Those after them are higher.

    The raters come in runs that double, each judged by the keys before it, so that no loop
    branches on what the last turn has found.
    """
    start, stop = 0, min(k, len(raters))
    while start < stop:
        jaccard, pearson, first, second = keys[0, 0], keys[1, 0], U(0), U(0)
        for place in range(U(start), U(stop)):
            v, late = np.uint32(raters[place]), np.int64(place)
            found[0, first], found[1, second] = bounds[v, 0] - late, late
            first += U(bounds[v, 0] - late > jaccard)
            second += U(bounds[v, 1] - late > pearson)
        kept = U(0)
        for n in range(second):
            at = U(found[1, n])
            key = _pearson(sums, np.uint32(raters[at]), np.float64(levels[at]), own) - found[1, n]
            found[1, kept] = key
            kept += U(key > pearson)
        for block in range(2):
            for n in range(kept if block else first):
                for lane in range(0, k, KEY_LANES):
                    admit(keys, block * keys.shape[1] + lane, found[block, n])
        start, stop = stop, min(2 * stop, len(raters))


@kernel
def regressors(
    users: Rated,
    items: Rated,
    shrinkage: float,
    centred: bool,
    middle: float,
    user: np.ndarray,
    item: np.ndarray,
    fitted: np.ndarray,
    pairs: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill the rows `pairs` of `out`: k by Jaccard, k by Pearson, then an offset.

    They are sorted by user, then by whether they are `fitted`: such a pair's own rating is taken
    out of everything.
    """
    k, rows, stop = out.shape[1] // 2, len(users.means), 0
    words, bounds = np.zeros((rows, 3), np.int64), np.zeros((rows, 2), np.int64)
    sums, keys = words.view(np.uint32), np.full((2, k + 2 * KEY_LANES), np.iinfo(np.int64).max)
    found = np.empty((2, np.diff(items.starts).max() + 1), np.int64)
    while (start := stop) < len(pairs):
        u, inside, work = user[pairs[start]], np.float64(fitted[pairs[start]]), 0
        while stop < len(pairs) and user[pairs[stop]] == u and fitted[pairs[stop]] == inside:
            stop, work = stop + 1, work + _count(items, item[pairs[stop]])
        _add_shared(words, users, items, u, 1)
        for v in range(rows if work > rows else 0):
            _bound(bounds, sums, users, u, v, inside, shrinkage, 2 * middle)

        for pair in pairs[start:stop]:
            first, last = items.starts[item[pair]], items.starts[item[pair] + 1]
            raters, levels = items.other[first:last], items.level[first:last]
            for v in raters[: 0 if work > rows else len(raters)]:
                _bound(bounds, sums, users, u, v, inside, shrinkage, 2 * middle)
            x = np.float64(levels[np.searchsorted(raters, u)]) if inside else 0.0
            keys[:, :k], bounds[u] = 0, 0
            _nearest(keys, k, found, bounds, sums, raters, levels, (x, inside, shrinkage))

            count, size = len(raters) - inside, _count(users, u) - inside
            total, expected = items.totals[item[pair]]
            offset = (total - x - (expected - inside * users.means[u])) / (count + OFFSET_RATINGS)
            usual = (users.totals[u, 0] - x) / size if size else middle
            out[pair, : 2 * k] = 0.0 if centred else (total - x) / count if count else usual
            for block in range(2):
                for n in range(k):
                    key = keys[block, k - 1 - n]
                    if not key:
                        break
                    place = LAST_PLACE - (key & LAST_PLACE)
                    value = np.float64(levels[place])
                    if centred:
                        similarity = max((key >> LOW_BITS) / UNIT - 1, 0)
                        value = (value - users.means[raters[place]] - offset) * similarity
                    out[pair, block * k + n] = value
            if centred:
                out[pair, 2 * k] = offset

        touched = 0
        for at in _run(users, u):
            touched += _count(items, users.other[at])
        if touched > rows // 4:
            words[:] = 0
        else:
            _add_shared(words, users, items, u, -1)
