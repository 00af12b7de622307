"""`RatingKernel.move_gaps` in Triton. A program takes a few users through all the steps."""

import triton
import triton.language as tl
from torch import Tensor

from starcast.kernels.interface import LOG_GAP_RANGE, Gaps

USERS = 16
LOWEST, HIGHEST = (tl.constexpr(end) for end in LOG_GAP_RANGE)


def move_gaps(gaps: Gaps, sums: Tensor, uniform: Tensor) -> None:
    rows, count = gaps.x.shape
    given = (own.contiguous() for own in (*gaps[1:], sums.permute(1, 2, 0), uniform))
    lanes = max(triton.next_power_of_2(count + 1), 16)  # the least that `tl.dot` takes
    step_gaps[(triton.cdiv(rows, USERS),)](gaps.x, *given, rows, len(uniform), count, lanes, USERS)


@triton.jit
def _times(x: tl.tensor, matrix: tl.tensor) -> tl.tensor:
    return tl.dot(x, matrix, input_precision="ieee")


@triton.jit(do_not_specialize=["rows"])
def step_gaps(
    log_gaps: tl.tensor,
    linears: tl.tensor,
    reaches: tl.tensor,
    spacings: tl.tensor,
    precisions: tl.tensor,
    sums: tl.tensor,
    uniform: tl.tensor,
    rows: tl.tensor,
    steps: tl.constexpr,
    gaps: tl.constexpr,
    lanes: tl.constexpr,
    users: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * users + tl.arange(0, users)[:, None]
    j, k = tl.arange(0, lanes)[:, None], tl.arange(0, lanes)[None, :]
    at, is_gap, is_cut = row * gaps + k, (row < rows) & (k < gaps), (row < rows) & (k <= gaps)
    x, linear = tl.load(log_gaps + at, is_gap, 0), tl.load(linears + at, is_gap, 0)
    reach = tl.load(reaches + at, is_gap, 0)
    spacing = tl.load(spacings + j * (gaps + 1) + k, (j < gaps) & (k <= gaps), 0)
    precision = tl.load(precisions + j * gaps + k, (j < gaps) & (k < gaps), 0)
    following = tl.load(spacings + j * (gaps + 1) + k + 1, (j < gaps) & (k < gaps), 0)

    # The sums of the levels below and above each cutpoint: w, w p, w p^2, w e and w e p.
    below = sums + (row * (gaps + 2) + k) * 5
    above = below + 5
    wp, wpp = tl.load(above + 1, is_cut, 0), tl.load(above + 2, is_cut, 0)
    slope = tl.load(below + 4, is_cut, 0) + tl.load(above + 3, is_cut, 0)
    slope -= tl.load(above + 4, is_cut, 0)
    curvature = (tl.load(below + 2, is_cut, 0) + tl.load(above, is_cut, 0) - 2 * wp + wpp) / 2

    before = tl.exp(x)
    density = tl.sum(x * (linear - _times(x, precision) / 2), 1, keep_dims=True)
    for step in range(steps):
        numbers = uniform + step * (gaps + 1) * rows.to(tl.int64) + row
        tried = x + (tl.load(numbers + k * rows, is_gap, 0) - 0.5) * reach
        growth = tl.exp(tried) - before
        shift = _times(growth, spacing)
        pull = slope + curvature * shift + (wp - wpp) * _times(growth, following)
        terms = tried * (linear - _times(tried, precision) / 2) - pull * shift
        inside = (tried >= LOWEST) & (tried <= HIGHEST)
        proposed = tl.sum(tl.where(inside, terms, -float("inf")), 1, keep_dims=True)
        accept = tl.log(tl.load(numbers + gaps * rows, row < rows, 1)) < proposed - density
        x, density = tl.where(accept, tried, x), tl.where(accept, proposed, density)
    tl.store(log_gaps + at, x, is_gap)
