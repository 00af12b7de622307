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
            at, product = index[np.uint64(n)] * width, splat(0)
            for k in range(0, width, LANES):
                product = product + load(own, row * width + k) * load(other, at + k)
            out[np.uint64(n)] = total(product)


@inlined
def _aligned(size: int) -> np.ndarray:
    memory = np.zeros(size + LANES, np.float32)
    return memory[-np.int64(memory.ctypes.data) // 4 % LANES :]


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
    width, jitter = own.shape[1], np.sqrt(relaxation * (np.float32(2) - relaxation))
    room = np.diff(starts).max() + 2 * LANES + AHEAD
    # Everything is scaled by sqrt(weight). `columns` holds the neighbours' values of LANES
    # coordinates, a coordinate a line, so each draw is a pass over contiguous memory.
    root, error, columns = _aligned(room), _aligned(room), _aligned(LANES * room)
    neighbour = np.zeros(room, np.int64)

    for row in range(len(own)):
        start, count = starts[row], starts[row + 1] - starts[row]
        padded = (count + LANES - 1) // LANES * LANES
        stride = padded | LANES  # an odd number of cache lines spreads over the cache's sets
        weights, errors = weight[start : start + count], residual[start : start + count]
        indices = index[start : start + count]
        for n in range(count):
            root[n] = np.sqrt(weights[n])
            error[n] = root[n] * errors[n]
        for n in range(count):
            neighbour[n] = indices[n] * width
        root[count:padded], error[count:padded] = 0, 0

        for block in range(0, width, LANES):
            for n in range(0, padded, LANES):
                for j in range(n + AHEAD, n + AHEAD + LANES):
                    prefetch(other, neighbour[np.uint64(j)] + block)
                gather_columns(other, neighbour, n, block, load(root, n), columns, n, stride)

            # Each pass also takes the previous coordinate's move out of the errors.
            moved, previous = splat(0), 0
            for lane in range(LANES):
                k, line = block + lane, lane * stride
                curvature, gradient = splat(0), splat(0)
                for n in range(0, padded, LANES):
                    q, e = load(columns, line + n), load(error, n)
                    e = e - moved * load(columns, previous + n)
                    store(error, n, e)
                    curvature, gradient = curvature + q * q, gradient + q * e
                variance = np.float32(1) / (precision[k] + total(curvature))
                slope = precision[k] * (mean[row, k] - own[row, k]) + total(gradient)
                move = relaxation * variance * slope + jitter * np.sqrt(variance) * noise[row, k]
                own[row, k] += move
                moved, previous = splat(move), line
            for n in range(0, padded, LANES):
                store(error, n, load(error, n) - moved * load(columns, previous + n))

        for n in range(count):
            errors[n] = error[n] / root[n]
