"""NumPy operations on 32-bit indices, a cache-sized piece at a time.

Fresh memory costs more than arithmetic, so none of them makes a long temporary.
"""

import json
from collections.abc import Sequence

import numpy as np

from starcast.threads import parallel_map, spans

PIECE = 1 << 16
BUCKET_BITS = 4  # of a long sort, so that threads can share it


def gather(table: np.ndarray, index: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """`table[index]` for a vector of numbers, without a 64-bit copy of the indices."""
    if out is None and len(index) < PIECE:
        return table[index]
    out = np.empty(len(index), table.dtype) if out is None else out
    for part in spans(len(index), PIECE):
        table.take(index[part], out=out[part], mode="wrap")
    return out


def compress(
    columns: Sequence[np.ndarray], mask: np.ndarray, in_place: bool = False
) -> list[np.ndarray]:
    """`column[mask]` of each."""
    count, start = np.count_nonzero(mask), 0
    outs = [c[:count] if in_place else np.empty((count, *c.shape[1:]), c.dtype) for c in columns]
    for part in spans(len(mask), PIECE):
        rows = np.flatnonzero(mask[part])
        for column, out in zip(columns, outs, strict=True):
            out[start : start + len(rows)] = column[part].take(rows, 0)
        start += len(rows)
    return outs


def tally(index: np.ndarray, size: int, weights: np.ndarray | None = None) -> np.ndarray:
    """`bincount`, without its 64-bit copies of the whole input."""
    total: np.ndarray = np.zeros(size, np.int64 if weights is None else np.float64)
    for part in spans(len(index), max(PIECE, 4 * size)):
        total += np.bincount(index[part], None if weights is None else weights[part], size)
    return total


def counted(parts: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Several results of `np.unique(..., return_counts=True)` as one."""
    values, counts = (np.concatenate(own) for own in zip(*parts, strict=True))
    values, place = np.unique(values, return_inverse=True)
    return values, tally(place, len(values), counts).astype(np.int64)


def packed(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    """Two indices as one int64 that sorts by the first, then the second."""
    keys = high.astype(np.int64)
    keys <<= 32
    keys |= low
    return keys


def sorted_by(row: np.ndarray, member: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The members in order of their row, then of themselves. `starts` is where each row begins.

    A pair's low 32 bits are its key within a bucket of rows, and lie where its member will.
    """
    if not len(row):
        return np.zeros(0, np.int32)
    bits, rows = int(member.max()).bit_length(), len(starts) - 1
    shift = min(32 - bits, max(rows.bit_length() - (BUCKET_BITS if len(row) >> 24 else 0), 0))
    edges = np.append(starts[: -1 : 1 << shift], starts[-1])
    keys, buckets = np.empty(len(row), np.uint32), len(edges) - 1
    parts = spans(len(row), max(4 * PIECE, buckets << 10))

    def bucket(part: slice) -> np.ndarray:
        return (row[part] >> shift).astype(np.min_scalar_type(buckets))

    def place(number: int) -> None:
        part = parts[number]
        own = row[part].astype(np.uint32) << bits | member[part].astype(np.uint32)
        own = own.take(bucket(part).argsort(kind="stable")) if buckets > 1 else own
        for run, end in zip(np.split(own, sizes[number, :-1].cumsum()), ends[number], strict=True):
            keys[end - len(run) : end] = run

    def finish(own: np.ndarray) -> None:
        own.sort()
        own &= (1 << bits) - 1

    sizes = np.array(parallel_map(lambda p: tally(bucket(p), buckets), parts))
    ends = edges[:-1] + sizes.cumsum(0)
    parallel_map(place, range(len(parts)))
    parallel_map(finish, np.split(keys, edges[1:-1]))
    return keys.view(np.int32)


def json_array(value: object) -> np.ndarray:
    """Plain data as bytes, to be stored among arrays."""
    return np.frombuffer(bytearray(json.dumps(value).encode()), np.uint8)
