"""What every version of the kernels takes and does. Indices must be in range."""

import math
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

LANES = 16  # float32 values in a cache line


def factor_table(rows: int, rank: int, device: torch.device) -> Tensor:
    """Zeros of shape [rows, width], with `rank` padded so that rows are whole cache lines."""
    width = LANES * max(1, math.ceil(rank / LANES))
    if device.type != "cpu":
        return torch.zeros(rows, width, device=device)
    # NumPy asks for huge pages, which random access to a large table needs.
    memory = np.zeros(rows * width + LANES, np.float32)
    start = -memory.ctypes.data // 4 % LANES
    return torch.from_numpy(memory[start : start + rows * width]).view(rows, width)


class SgdRows(NamedTuple):
    """The users or the items of an SGD pass. With g = d loss / d score, a rating does

        p <- shrink(p - rate * step * (g * q + decay * p), rate * step * l1)
        b <- b - rate * bias_step * (g + bias_decay * b)

    where `shrink` moves toward zero. The score is p . q plus both sides' b + offset.
    """

    factors: Tensor  # [rows, width]
    bias: Tensor  # [rows]
    terms: Tensor  # [rows, TERMS]
    l1: float


STEP, DECAY, BIAS_STEP, BIAS_DECAY, OFFSET, TERMS = range(6)


class Slopes(NamedTuple):
    """g for each level at evenly spaced scores from -reach to reach, interpolated in between.

    The head fills this table, so no kernel knows a link function. Without a table,
    g = score - target.
    """

    table: Tensor  # [levels, points]
    reach: float


class Schedule(NamedTuple):
    """Ratings in the order that a kernel wants, cut at `starts`.

    `batch` is the number of ratings that are processed at once, each blind to the others.
    A user's ratings come in runs of up to `run`, whose updates are published together.
    """

    user: Tensor
    item: Tensor
    target: Tensor
    starts: Tensor
    batch: int = 1
    run: int = 1


class SgdKernel(Protocol):
    def schedule(
        self, user: Tensor, item: Tensor, target: Tensor, counts: tuple[Tensor, Tensor], seed: int
    ) -> Schedule:
        """Order a copy of the ratings, once a fit. `counts` are ratings per user and per item."""

    def sgd_pass(
        self,
        schedule: Schedule,
        users: SgdRows,
        items: SgdRows,
        slopes: Slopes | None,
        rates: tuple[float, float],
        seed: int,
    ) -> None:
        """Visit every rating once, as the rate falls linearly between `rates`."""


class Groups(NamedTuple):
    """Ratings grouped by row: row r has `other[starts[r]:starts[r + 1]]` on the other side.

    For balance on a GPU, rows are also cut into pieces of bounded length; `first_piece` gives
    each row's range of pieces.
    """

    starts: Tensor
    other: Tensor
    piece_row: Tensor
    piece_starts: Tensor
    first_piece: Tensor

    @classmethod
    def of(cls, counts: Tensor, other: Tensor, piece: int) -> "Groups":
        def offsets(sizes: Tensor) -> Tensor:
            return torch.nn.functional.pad(sizes.cumsum(0), (1, 0))

        pieces = (counts + piece - 1) // piece
        starts, first = offsets(counts), offsets(pieces)
        row = torch.repeat_interleave(pieces)
        within = torch.arange(len(row), device=counts.device) - first[row]
        return cls(
            starts, other, row, torch.cat([starts[row] + within * piece, starts[-1:]]), first
        )


class Draw(NamedTuple):
    """A row's prior, and the randomness for one draw of it."""

    mean: Tensor  # [rows, width]
    precision: Tensor  # [width]
    noise: Tensor  # [rows, width], standard normal
    relaxation: float


class Runs(NamedTuple):
    """Ratings in consecutive runs, one for each row. `row` is each rating's, in a narrow type."""

    starts: Tensor
    row: Tensor


class Latent(NamedTuple):
    """`error` is a latent value less its score, and `place` is where it lies in its interval.

    `sums` is [5, rows, levels]: of w, w place, w place^2, w error and w error place.
    """

    error: Tensor
    place: Tensor
    sums: Tensor


LOG_GAP_RANGE = (-8.0, 2.5)


class Gaps(NamedTuple):
    """Users' cutpoints, as exp(x) @ spacing plus a constant. Each row of x is within the range.

    Apart from the ratings' errors, its log density is linear . x - x' precision x / 2.
    """

    x: Tensor  # [rows, gaps], as are the next two
    linear: Tensor
    reach: Tensor  # the width of a uniform step
    spacing: Tensor  # [gaps, gaps + 1]
    precision: Tensor


class RatingKernel(Protocol):
    """The other passes of a Gibbs step over the ratings. A `multiplier` of None is 1."""

    def add_term(
        self, out: Tensor, at: Runs | Tensor, values: Tensor, multiplier: Tensor | None
    ) -> None:
        """out += multiplier * the value of each rating's row, or of its index."""

    def weights(self, runs: Runs, own: Tensor, index: Tensor, other: Tensor) -> Tensor:
        """own[row] * other[index]."""

    def update_effect(
        self,
        runs: Runs,
        values: Tensor,
        multiplier: Tensor | None,
        weight: Tensor,
        residual: Tensor,
        draw: Draw,
    ) -> None:
        """`update_rows` for one value a row, with the multiplier as q."""

    def moments(self, runs: Runs, weight: Tensor, residual: Tensor) -> Tensor:
        """[rows, 3]: the sums of weight, of weight * residual, and of weight * residual^2."""

    def draw_latent(
        self,
        runs: Runs,
        level: Tensor,
        edges: Tensor,
        score: Tensor,
        weight: Tensor,
        uniform: Tensor,
    ) -> Latent:
        """N(score, 1 / weight) between `edges[row, level]` and the next edge, by inversion.

        An interval over five deviations out gives about its nearer end.
        """

    def move_gaps(self, gaps: Gaps, sums: Tensor, uniform: Tensor) -> None:
        """Metropolis steps on x, in which each latent value keeps its place.

        `sums` are the `Latent` ones. `uniform` is [steps, gaps + 1, rows]: the last decides.
        """

    def follow(self, runs: Runs, level: Tensor, shift: Tensor, latent: Latent) -> None:
        """Keep each latent value's place, as the edges move by `shift`."""


class GibbsKernel(Protocol):
    PIECE: int
    SCRATCH: tuple[int, int]  # the bytes that an update takes for each rating, and for each row

    def dots(self, groups: Groups, own: Tensor, other: Tensor) -> Tensor:
        """p . q for every rating."""

    def update_rows(
        self,
        groups: Groups,
        own: Tensor,
        other: Tensor,
        weight: Tensor,
        residual: Tensor,
        draw: Draw,
    ) -> None:
        """Redraw each coordinate k of every row in turn, and keep `residual` up to date.

        With sums over the row's ratings, and relaxation r (1 is the plain Gibbs draw):

            a = precision_k + sum(weight * q_k^2)
            g = precision_k * (mean_k - p_k) + sum(weight * q_k * residual)
            p_k <- p_k + r * g / a + noise_k * sqrt(r * (2 - r) / a)
        """
