"""The `RatingKernel` in Numba. Unsigned indices spare Numba its test for negative ones."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from starcast.kernels.cpu_gaps import move_gaps as move_gaps
from starcast.kernels.cpu_normal import F, erf, erfinv
from starcast.kernels.interface import Draw, Latent, Runs
from starcast.kernels.simd import inlined, kernel

U = np.uint64


def _arrays(*tensors: Tensor | None) -> list[Any]:
    return [None if own is None else own.numpy() for own in tensors]


def add_term(out: Tensor, at: Runs | Tensor, values: Tensor, multiplier: Tensor | None) -> None:
    add, where = (_add_runs, at.starts) if isinstance(at, Runs) else (_add_indexed, at)
    add(*_arrays(out, where, values, multiplier))


def weights(runs: Runs, own: Tensor, index: Tensor, other: Tensor) -> Tensor:
    _weights(*_arrays(runs.starts, own, index, other, out := torch.empty(len(index))))
    return out


def update_effect(
    runs: Runs,
    values: Tensor,
    multiplier: Tensor | None,
    weight: Tensor,
    residual: Tensor,
    draw: Draw,
) -> None:
    given = _arrays(runs.starts, values, multiplier, weight, residual, *draw[:3])
    _update_effect(*given, F(draw.relaxation))


def moments(runs: Runs, weight: Tensor, residual: Tensor) -> Tensor:
    _moments(*_arrays(runs.starts, weight, residual, out := torch.empty(len(runs.starts) - 1, 3)))
    return out


def draw_latent(
    runs: Runs, level: Tensor, edges: Tensor, score: Tensor, weight: Tensor, uniform: Tensor
) -> Latent:
    error, place = torch.empty_like(score), torch.empty_like(score)
    sums = torch.zeros(len(edges), edges.shape[1] - 1, 5)
    _draw_latent(*_arrays(runs.starts, level, edges, score, weight, uniform, error, place, sums))
    return Latent(error, place, sums.permute(2, 0, 1))


def follow(runs: Runs, level: Tensor, shift: Tensor, latent: Latent) -> None:
    _follow(*_arrays(runs.starts, level, shift, latent.error, latent.place))


@inlined
def _run(starts: np.ndarray, row: int) -> range:
    return range(U(starts[row]), U(starts[row + 1]))


@kernel
def _add_runs(out: np.ndarray, starts: np.ndarray, values: np.ndarray, x: Any) -> None:
    for row, value in enumerate(values):
        for n in _run(starts, row):
            out[n] += value if x is None else value * x[n]


@kernel
def _add_indexed(out: np.ndarray, index: np.ndarray, values: np.ndarray, x: Any) -> None:
    for n in range(U(len(out))):
        value = values[np.uint32(index[n])]
        out[n] += value if x is None else value * x[n]


@kernel
def _weights(
    starts: np.ndarray, own: np.ndarray, index: np.ndarray, other: np.ndarray, out: np.ndarray
) -> None:
    for row, value in enumerate(own):
        for n in _run(starts, row):
            out[n] = value * other[np.uint32(index[n])]


@kernel
def _update_effect(
    starts: np.ndarray,
    values: np.ndarray,
    x: Any,
    weight: np.ndarray,
    residual: np.ndarray,
    mean: np.ndarray,
    precision: np.ndarray,
    noise: np.ndarray,
    r: np.float32,
) -> None:
    for row in range(len(values)):
        curvature, slope = precision[0], precision[0] * (mean[row] - values[row])
        for n in _run(starts, row):
            weighted = weight[n] if x is None else weight[n] * x[n]
            curvature += weighted if x is None else weighted * x[n]
            slope += weighted * residual[n]
        move = r * slope / curvature + np.sqrt(r * (F(2) - r) / curvature) * noise[row]
        values[row] += move
        for n in _run(starts, row):
            residual[n] -= move if x is None else move * x[n]


@kernel
def _moments(starts: np.ndarray, weight: np.ndarray, residual: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        plain = first = second = F(0)
        for n in _run(starts, row):
            pulled = weight[n] * residual[n]
            plain, first, second = plain + weight[n], first + pulled, second + pulled * residual[n]
        out[row, 0], out[row, 1], out[row, 2] = plain, first, second


@kernel
def _draw_latent(
    starts: np.ndarray,
    level: np.ndarray,
    edges: np.ndarray,
    score: np.ndarray,
    weight: np.ndarray,
    uniform: np.ndarray,
    error: np.ndarray,
    place: np.ndarray,
    sums: np.ndarray,
) -> None:
    # Three loops, since only the middle one vectorizes. The outputs first hold its bounds.
    for row in range(len(edges)):
        own = edges[row]
        for n in _run(starts, row):
            error[n], place[n] = own[U(level[n])], own[U(level[n]) + U(1)]
    for n in range(U(len(score))):
        lower, upper, root = error[n] - score[n], place[n] - score[n], np.sqrt(weight[n] * F(0.5))
        below = erf(lower * root)
        drawn = erfinv(below + uniform[n] * (erf(upper * root) - below)) / root
        drawn = min(max(drawn, lower), upper)
        error[n], place[n] = drawn, (drawn - lower) / max(upper - lower, F(1e-9))
    for row in range(len(edges)):
        own = sums[row]
        for n in _run(starts, row):
            at, w, p, e = U(level[n]), weight[n], place[n], error[n]
            own[at, 0] += w
            own[at, 1] += w * p
            own[at, 2] += w * p * p
            own[at, 3] += w * e
            own[at, 4] += w * e * p


@kernel
def _follow(
    starts: np.ndarray, level: np.ndarray, shift: np.ndarray, error: np.ndarray, place: np.ndarray
) -> None:
    for row in range(len(shift)):
        own = shift[row]
        for n in _run(starts, row):
            lower = own[U(level[n])]
            error[n] += lower + place[n] * (own[U(level[n]) + U(1)] - lower)
