"""`RatingKernel.move_gaps` in Numba, with a user in each lane of a vector."""

from typing import Any

import numpy as np
from torch import Tensor

from starcast.kernels.cpu_normal import log
from starcast.kernels.interface import LANES, LOG_GAP_RANGE, Gaps
from starcast.kernels.simd import clamp, inlined, kernel, load, splat, store

X, TRIED, BEFORE, GROWTH, LINEAR, REACH, SLOPE, CURVATURE, COUPLING, LINES = range(10)


def move_gaps(gaps: Gaps, sums: Tensor, uniform: Tensor) -> None:
    _move_gaps(*(own.numpy() for own in (*gaps, sums.permute(1, 2, 0), uniform)))


@inlined
def _exp(x: Any) -> Any:
    """For the range of log gaps: the series of exp(x / 16), squared four times."""
    total = splat(1)
    for n in range(7, 0, -1):
        total = splat(1) + total * x * splat(1 / (16 * n))
    for _ in range(4):
        total = total * total
    return total


@inlined
def _log_density(lines: np.ndarray, spacing: np.ndarray, precision: np.ndarray) -> Any:
    """At the tried values."""
    total, previous = splat(0), splat(0)
    for g in range(len(spacing)):
        x, pull = load(lines, _at(TRIED, g)), load(lines, _at(LINEAR, g))
        inside = clamp(x, splat(LOG_GAP_RANGE[0]), splat(LOG_GAP_RANGE[1]))
        store(lines, _at(GROWTH, g), _exp(inside) - load(lines, _at(BEFORE, g)))
        for h in range(len(spacing)):
            pull = pull - splat(precision[g, h] * np.float32(0.5)) * load(lines, _at(TRIED, h))
        total = total + pull * x - splat(1e30) * (x - inside) * (x - inside)
    for c in range(len(spacing) + 1):
        shift = splat(0)
        for g in range(len(spacing)):
            shift = shift + splat(spacing[g, c]) * load(lines, _at(GROWTH, g))
        pull = load(lines, _at(SLOPE, c)) + load(lines, _at(CURVATURE, c)) * shift
        total, previous = total - shift * (pull + load(lines, _at(COUPLING, c)) * previous), shift
    return total


@inlined
def _at(line: int, gap: int) -> int:
    return (gap * LINES + line) * LANES


@kernel
def _move_gaps(
    x: np.ndarray,
    linear: np.ndarray,
    reach: np.ndarray,
    spacing: np.ndarray,
    precision: np.ndarray,
    sums: np.ndarray,
    uniform: np.ndarray,
) -> None:
    gaps, taken = len(spacing), np.zeros(LANES, np.float32)
    lines, density = (
        np.zeros((gaps + 1, LINES, LANES), np.float32),
        np.zeros((2, LANES), np.float32),
    )
    for first in range(0, len(x), LANES):
        users = min(LANES, len(x) - first)
        for lane in range(users):
            for g in range(gaps):
                lines[g, X, lane] = lines[g, TRIED, lane] = x[first + lane, g]
                lines[g, LINEAR, lane] = linear[first + lane, g]
                lines[g, REACH, lane] = reach[first + lane, g]
            own = sums[first + lane]  # by level: w, w p, w p^2, w e and w e p
            for c in range(gaps + 1):
                above = own[c + 1, 0] - np.float32(2) * own[c + 1, 1] + own[c + 1, 2]
                lines[c, SLOPE, lane] = own[c, 4] + own[c + 1, 3] - own[c + 1, 4]
                lines[c, CURVATURE, lane] = (own[c, 2] + above) * np.float32(0.5)
                lines[c, COUPLING, lane] = own[c, 1] - own[c, 2]
        for g in range(gaps):
            store(lines, _at(BEFORE, g), _exp(load(lines, _at(X, g))))

        store(density, 0, _log_density(lines, spacing, precision))
        for numbers in uniform:
            for g in range(gaps):
                for lane in range(users):
                    step = (numbers[g, first + lane] - np.float32(0.5)) * lines[g, REACH, lane]
                    lines[g, TRIED, lane] = lines[g, X, lane] + step
            store(density, LANES, _log_density(lines, spacing, precision))
            for lane in range(users):
                taken[lane] = log(numbers[gaps, first + lane]) < density[1, lane] - density[0, lane]
                density[0, lane] = density[1, lane] if taken[lane] else density[0, lane]
            for g in range(gaps):
                now, tried = load(lines, _at(X, g)), load(lines, _at(TRIED, g))
                store(lines, _at(X, g), now + load(taken, 0) * (tried - now))
        for lane in range(users):
            for g in range(gaps):
                x[first + lane, g] = lines[g, X, lane]
