"""The `RatingKernel` in Triton. A program takes a tile of ratings, whatever rows they are of."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from starcast.kernels.cuda_gaps import move_gaps as move_gaps
from starcast.kernels.interface import Draw, Latent, Runs
from starcast.kernels.reference_ratings import erfinv_terms, move_effect

TILE = 512
TERMS = tl.constexpr(tuple(erfinv_terms()))
DEGREE = tl.constexpr(len(erfinv_terms()) - 1)
EDGE = tl.constexpr(1 - torch.finfo(torch.float32).eps)


def _tiles(count: int) -> tuple[int]:
    return (triton.cdiv(count, TILE),)


def add_term(out: Tensor, at: Runs | Tensor, values: Tensor, multiplier: Tensor | None) -> None:
    index, x = at.row if isinstance(at, Runs) else at, out if multiplier is None else multiplier
    add_values[_tiles(len(out))](out, index, values, x, len(out), multiplier is not None, TILE)


def weights(runs: Runs, own: Tensor, index: Tensor, other: Tensor) -> Tensor:
    out = own.new_empty(len(index))
    multiply_values[_tiles(len(out))](out, runs.row, own, index, other, len(out), TILE)
    return out


def _sums(runs: Runs, weight: Tensor, residual: Tensor, multiplier: Tensor | None) -> Tensor:
    sums, count = weight.new_zeros(len(runs.starts) - 1, 3), len(weight)
    x = weight if multiplier is None else multiplier
    sum_rows[_tiles(count)](
        sums, runs.row, weight, residual, x, count, multiplier is not None, TILE
    )
    return sums


def update_effect(
    runs: Runs,
    values: Tensor,
    multiplier: Tensor | None,
    weight: Tensor,
    residual: Tensor,
    draw: Draw,
) -> None:
    curvature, gradient, _ = _sums(runs, weight, residual, multiplier).T
    add_term(residual, runs, -move_effect(values, curvature, gradient, draw), multiplier)


def moments(runs: Runs, weight: Tensor, residual: Tensor) -> Tensor:
    return _sums(runs, weight, residual, None)


def draw_latent(
    runs: Runs, level: Tensor, edges: Tensor, score: Tensor, weight: Tensor, uniform: Tensor
) -> Latent:
    levels, outs = edges.shape[1] - 1, (torch.empty_like(score), torch.empty_like(score))
    sums, given = score.new_zeros(len(edges), levels, 5), (edges, score, weight, uniform)
    draw_values[_tiles(len(score))](runs.row, level, *given, *outs, sums, len(score), levels, TILE)
    return Latent(*outs, sums.permute(2, 0, 1))


def follow(runs: Runs, level: Tensor, shift: Tensor, latent: Latent) -> None:
    count, levels = len(level), shift.shape[1] - 1
    shift_values[_tiles(count)](runs.row, level, shift, *latent[:2], count, levels, TILE)


@triton.jit
def _tile(count: tl.tensor, tile: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    n = tl.program_id(0).to(tl.int64) * tile + tl.arange(0, tile)
    return n, n < count


@triton.jit
def _index(table: tl.tensor, n: tl.tensor, real: tl.tensor) -> tl.tensor:
    return tl.load(table + n, real, 0).to(tl.int64)


@triton.jit
def add_values(
    out: tl.tensor,
    index: tl.tensor,
    values: tl.tensor,
    x: tl.tensor,
    count: tl.tensor,
    multiplied: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    n, real = _tile(count, tile)
    value = tl.load(values + _index(index, n, real))
    if multiplied:
        value *= tl.load(x + n, real, 0)
    before = tl.load(out + n, real, 0)
    tl.store(out + n, before + value, real)


@triton.jit
def multiply_values(
    out: tl.tensor,
    row: tl.tensor,
    own: tl.tensor,
    index: tl.tensor,
    other: tl.tensor,
    count: tl.tensor,
    tile: tl.constexpr,
) -> None:
    n, real = _tile(count, tile)
    value = tl.load(own + _index(row, n, real)) * tl.load(other + _index(index, n, real))
    tl.store(out + n, value, real)


@triton.jit
def sum_rows(
    sums: tl.tensor,
    row: tl.tensor,
    weight: tl.tensor,
    residual: tl.tensor,
    multiplier: tl.tensor,
    count: tl.tensor,
    multiplied: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Where a row ends, the tile's running sum is added to it, and taken off the next one."""
    n, real = _tile(count, tile)
    followed = (n + 1 < count) & (tl.arange(0, tile) + 1 < tile)
    own, after = _index(row, n, real), _index(row, n + 1, followed)
    ends = real & ((own != after) | ~followed)
    w, e = tl.load(weight + n, real, 0), tl.load(residual + n, real, 0)
    x = tl.load(multiplier + n, real, 0) if multiplied else 1.0
    for k in tl.static_range(3):
        term = w * x * x if k == 0 else w * x * e if k == 1 else w * e * e
        running = tl.cumsum(term, 0)
        tl.atomic_add(sums + own * 3 + k, running, ends, sem="relaxed")
        tl.atomic_add(sums + after * 3 + k, -running, ends & followed, sem="relaxed")


@triton.jit
def draw_values(
    row: tl.tensor,
    level: tl.tensor,
    edges: tl.tensor,
    score: tl.tensor,
    weight: tl.tensor,
    uniform: tl.tensor,
    error: tl.tensor,
    place: tl.tensor,
    sums: tl.tensor,
    count: tl.tensor,
    levels: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    n, real = _tile(count, tile)
    own, step, mean = _index(row, n, real), _index(level, n, real), tl.load(score + n, real, 0)
    at, w = edges + own * (levels + 1) + step, tl.load(weight + n, real, 1)
    lower, upper, root = tl.load(at) - mean, tl.load(at + 1) - mean, tl.sqrt(w * 0.5)
    below = tl.erf(lower * root)
    x = below + tl.load(uniform + n, real, 0) * (tl.erf(upper * root) - below)
    x = tl.minimum(tl.maximum(x, -EDGE), EDGE)
    t, ratio = tl.sqrt(tl.abs(tl.log((1 - x) * (1 + x)))) * 0.5 - 1, tl.zeros_like(x)
    for k in tl.static_range(DEGREE + 1):
        ratio = ratio * t + TERMS[k]
    e = tl.minimum(tl.maximum(ratio * x / root, lower), upper)
    p = (e - lower) / tl.maximum(upper - lower, 1e-9)
    tl.store(error + n, e, real)
    tl.store(place + n, p, real)
    cell = sums + (own * levels + step) * 5
    tl.atomic_add(cell, w, real, sem="relaxed")
    tl.atomic_add(cell + 1, w * p, real, sem="relaxed")
    tl.atomic_add(cell + 2, w * p * p, real, sem="relaxed")
    tl.atomic_add(cell + 3, w * e, real, sem="relaxed")
    tl.atomic_add(cell + 4, w * e * p, real, sem="relaxed")


@triton.jit
def shift_values(
    row: tl.tensor,
    level: tl.tensor,
    shift: tl.tensor,
    error: tl.tensor,
    place: tl.tensor,
    count: tl.tensor,
    levels: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    n, real = _tile(count, tile)
    at = shift + _index(row, n, real) * (levels + 1) + _index(level, n, real)
    lower = tl.load(at)
    moved = lower + tl.load(place + n, real, 0) * (tl.load(at + 1) - lower)
    tl.store(error + n, tl.load(error + n, real, 0) + moved, real)
