"""The Gibbs row update in Triton, a block of coordinates at a time.

`sum_pieces` forms the Gram matrix and gradient of every piece of a row, so an item with 30,000
ratings is spread over many programs. `draw_rows` adds a row's pieces and draws its coordinates.
"""

import triton
import triton.language as tl
from torch import Tensor

from starcast.kernels.interface import Draw, Groups

PIECE = 512
SCRATCH = (72, 5_000)
BLOCK = 32
TILE = 32
WARPS = 1
PRECISION = "tf32x3"


def dots(groups: Groups, own: Tensor, other: Tensor) -> Tensor:
    out, width = own.new_empty(len(groups.other)), own.shape[1]
    dot_pieces[(len(groups.piece_row),)](
        *groups[1:4], own, other, out, width, triton.next_power_of_2(width), TILE // 2
    )
    return out


def update_rows(
    groups: Groups, own: Tensor, other: Tensor, weight: Tensor, residual: Tensor, draw: Draw
) -> None:
    pieces, width = len(groups.piece_row), own.shape[1]
    sums = own.new_empty(pieces, BLOCK, BLOCK), own.new_empty(pieces, BLOCK)
    moved = own.new_empty(len(own), BLOCK)
    # One more round than there are blocks takes the last block's moves out of the residuals.
    for column in range(0, width + BLOCK, BLOCK):
        sum_pieces[(pieces,)](
            *groups[1:4], other, weight, residual, moved, *sums, column,
            column > 0, column < width, width, BLOCK, TILE, PRECISION, num_warps=WARPS,
        )  # fmt: skip
        if column < width:
            draw_rows[(len(own),)](
                groups.first_piece, *sums, own, moved, *draw, column, width, BLOCK, num_warps=1
            )


@triton.jit
def dot_pieces(
    index: tl.tensor,
    piece_row: tl.tensor,
    piece_starts: tl.tensor,
    own: tl.tensor,
    other: tl.tensor,
    out: tl.tensor,
    width: tl.constexpr,
    lanes: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    piece, k = tl.program_id(0), tl.arange(0, lanes)[None, :]
    p = tl.load(own + tl.load(piece_row + piece) * width + k, k < width, 0)
    at, stop = tl.load(piece_starts + piece), tl.load(piece_starts + piece + 1)
    while at < stop:
        n = at + tl.arange(0, tile)
        row = tl.load(index + n, n < stop, 0).to(tl.int64)[:, None]
        tl.store(out + n, tl.sum(p * tl.load(other + row * width + k, k < width, 0), 1), n < stop)
        at += tile


@triton.jit
def sum_pieces(
    index: tl.tensor,
    piece_row: tl.tensor,
    piece_starts: tl.tensor,
    other: tl.tensor,
    weight: tl.tensor,
    residual: tl.tensor,
    moved: tl.tensor,
    grams: tl.tensor,
    gradients: tl.tensor,
    column: tl.tensor,
    has_previous: tl.constexpr,
    has_next: tl.constexpr,
    width: tl.constexpr,
    block: tl.constexpr,
    tile: tl.constexpr,
    precision: tl.constexpr,
) -> None:
    piece, k = tl.program_id(0).to(tl.int64), tl.arange(0, block)
    at, stop = tl.load(piece_starts + piece), tl.load(piece_starts + piece + 1)
    if has_previous:
        move = tl.load(moved + tl.load(piece_row + piece) * block + k)[None, :]
    gram, gradient = tl.zeros((block, block), tl.float32), tl.zeros((block,), tl.float32)
    columns = column + k[None, :]
    while at < stop:
        n = at + tl.arange(0, tile)
        row = other + tl.load(index + n, n < stop, 0).to(tl.int64)[:, None] * width
        error = tl.load(residual + n, n < stop, 0)
        if has_previous:
            error -= tl.sum(move * tl.load(row + columns - block, columns - block < width, 0), 1)
            tl.debug_barrier()  # every thread has read the residuals that one of them rewrites
            tl.store(residual + n, error, n < stop)
        if has_next:
            q = tl.load(row + columns, columns < width, 0)
            weighted = q * tl.load(weight + n, n < stop, 0)[:, None]
            gram = tl.dot(tl.trans(weighted), q, gram, input_precision=precision)
            gradient += tl.sum(weighted * error[:, None], 0)
        at += tile
    if has_next:
        tl.store(grams + (piece * block + k[:, None]) * block + k[None, :], gram)
        tl.store(gradients + piece * block + k, gradient)


@triton.jit
def draw_rows(
    first_piece: tl.tensor,
    grams: tl.tensor,
    gradients: tl.tensor,
    own: tl.tensor,
    moved: tl.tensor,
    mean: tl.tensor,
    precision: tl.tensor,
    noise: tl.tensor,
    relaxation: tl.tensor,
    column: tl.tensor,
    width: tl.constexpr,
    block: tl.constexpr,
) -> None:
    row, k = tl.program_id(0).to(tl.int64), tl.arange(0, block)
    real, at = column + k < width, row * width + column + k
    p, curvature = tl.load(own + at, real, 0), tl.load(precision + column + k, real, 1)
    gradient = curvature * (tl.load(mean + at, real, 0) - p)

    # The row's sums collect in its first piece, from where single lines can be read back.
    first, stop = tl.load(first_piece + row), tl.load(first_piece + row + 1)
    gram, cells = grams + first * block * block, k[:, None] * block + k[None, :]
    rated = first + tl.zeros((block,), tl.int64) < stop
    gradient += tl.load(gradients + first * block + k, rated, 0)
    if first + 1 < stop:
        summed, piece = tl.load(gram + cells), first + 1
        while piece < stop:
            summed += tl.load(grams + piece * block * block + cells)
            gradient += tl.load(gradients + piece * block + k)
            piece += 1
        tl.store(gram + cells, summed)
    tl.debug_barrier()

    curvature += tl.load(gram + k * block + k, rated, 0)
    gain = relaxation / curvature
    move = gain * gradient + tl.sqrt(gain * (2 - relaxation)) * tl.load(noise + at, real, 0)
    for j in tl.static_range(block - 1):
        line = tl.load(gram + j * block + k, rated & (k > j), 0)
        move -= gain * line * tl.sum(tl.where(k == j, move, 0), 0)
    tl.store(own + at, p + move, real)
    tl.store(moved + row * block + k, move)
