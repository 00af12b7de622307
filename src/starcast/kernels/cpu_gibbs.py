"""The Gibbs row update in Numba. The caller gives each thread rows of its own."""

import numpy as np
import torch
from torch import Tensor

from starcast.kernels.interface import LANES, Draw, Groups
from starcast.kernels.simd import (
    gather_columns,
    inlined,
    kernel,
    load,
    prefetch,
    splat,
    store,
    total,
)

PIECE = 1 << 30  # rows stay whole
SCRATCH = (64, 0)
CACHED = 1 << 22  # values of a table that stays in the cache
AHEAD = 32  # ratings between a prefetch and its use


def dots(groups: Groups, own: Tensor, other: Tensor) -> Tensor:
    out = torch.empty(len(groups.other))
    _dots(*(t.numpy() for t in (groups.starts, groups.other, own, other, out)))
    return out


def update_rows(
    groups: Groups, own: Tensor, other: Tensor, weight: Tensor, residual: Tensor, draw: Draw
) -> None:
    tensors = (groups.starts, groups.other, own, other, weight, residual, *draw[:3])
    _update_rows(*(t.numpy() for t in tensors), np.float32(draw.relaxation))


@kernel
def _dots(
    starts: np.ndarray, index: np.ndarray, own: np.ndarray, other: np.ndarray, out: np.ndarray
) -> None:
    width = own.shape[1]
    for row in range(len(own)):
        for n in range(starts[row], starts[row + 1]):
            for k in range(0, width if len(other) * width > CACHED else 0, LANES):
                prefetch(other, index[np.uint64(min(n + AHEAD, len(index) - 1))] * width + k)
            at, product = index[np.uint64(n)] * width, splat(0)
            for k in range(0, width, LANES):
                product = product + load(own, row * width + k) * load(other, at + k)
            out[np.uint64(n)] = total(product)


@inlined
def _aligned(size: int) -> np.ndarray:
    memory = np.zeros(size + LANES, np.float32)
    return memory[-np.int64(memory.ctypes.data) // 4 % LANES :]


@inlined
def _drawn(
    own: np.ndarray,
    mean: np.ndarray,
    precision: np.ndarray,
    noise: np.ndarray,
    r: np.float32,
    row: int,
    k: int,
    curvature: np.float32,
    gradient: np.float32,
) -> np.float32:
    """Move one coordinate, and tell how far."""
    at = np.uint64(row), np.uint64(k)
    gain = r / (precision[at[1]] + curvature)
    move = gain * (precision[at[1]] * (mean[at] - own[at]) + gradient)
    move += np.sqrt(gain * (np.float32(2) - r)) * noise[at]
    own[at] += move
    return move


@kernel
def _update_rows(
    starts: np.ndarray,
    index: np.ndarray,
    own: np.ndarray,
    other: np.ndarray,
    weight: np.ndarray,
    residual: np.ndarray,
    mean: np.ndarray,
    precision: np.ndarray,
    noise: np.ndarray,
    relaxation: float,
) -> None:
    # From a table beyond the cache, several lines of a row cost little more than one.
    width = own.shape[1]
    most = min(width, 4 * LANES) if len(other) * width > CACHED else LANES
    room = np.diff(starts).max() + 2 * LANES + AHEAD
    # Everything is scaled by sqrt(weight). `columns` holds the neighbours' values of `most`
    # coordinates, a coordinate a line, so each draw is a pass over contiguous memory.
    root, error, columns = _aligned(room), _aligned(room), _aligned(most * room)
    neighbour = np.zeros(room, np.int64)

    for row in range(len(own)):
        start, count = starts[row], starts[row + 1] - starts[row]
        padded = (count + LANES - 1) // LANES * LANES
        stride = padded | LANES  # an odd number of cache lines spreads over the cache's sets
        weights, errors = weight[start : start + count], residual[start : start + count]
        indices = index[start : start + padded + AHEAD]  # and the first of the rows to come
        for n in range(count):
            root[n] = np.sqrt(weights[n])
            error[n] = root[n] * errors[n]
        for n in range(len(indices)):
            neighbour[n] = indices[n] * width
        root[count:padded], error[count:padded] = 0, 0

        for block in range(0, width, most):
            size = min(most, width - block)
            for n in range(0, padded, LANES):
                for k in range(block, block + size, LANES):
                    for j in range(n + AHEAD, min(n + LANES, count) + AHEAD):
                        prefetch(other, neighbour[np.uint64(j)] + k)
                    to = (k - block) * stride + n
                    gather_columns(other, neighbour, n, k, load(root, n), columns, to, stride)

            # A pass serves two coordinates, and takes the last two's moves out of the errors.
            moved, next_moved, last = splat(0), splat(0), 0
            for lane in range(0, size, 2):
                k, line = block + lane, lane * stride
                qq = qe = rr = re = qr = splat(0)
                for n in range(0, padded, LANES):
                    e = load(error, n) - moved * load(columns, last + n)
                    e = e - next_moved * load(columns, last + stride + n)
                    store(error, n, e)
                    q, r = load(columns, line + n), load(columns, line + stride + n)
                    qq, qe, rr, re, qr = qq + q * q, qe + q * e, rr + r * r, re + r * e, qr + q * r
                move = _drawn(own, mean, precision, noise, relaxation, row, k, total(qq), total(qe))
                pull = total(re) - move * total(qr)
                then = _drawn(own, mean, precision, noise, relaxation, row, k + 1, total(rr), pull)
                moved, next_moved, last = splat(move), splat(then), line
            for n in range(0, padded, LANES):
                e = load(error, n) - moved * load(columns, last + n)
                store(error, n, e - next_moved * load(columns, last + stride + n))

        for n in range(count):
            errors[n] = error[n] / root[n]
